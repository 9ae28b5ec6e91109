/* The command lines of the two programs that go by the name virtiofsd. share.h has the function that finds one. */
#pragma once

#include "proto/util.h"

/* Where the folder is in the file server's mount namespace. */
#define VIRTIOFSD_FOLDER "/folder"

typedef struct VirtiofsdCommand {
        const char *argv[12];
        char listener[32], files[48];
} VirtiofsdCommand;

void virtiofsd_command(const char *program, bool rust, int listen_fd, uint64_t max_files, VirtiofsdCommand *command);
