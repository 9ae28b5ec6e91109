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
/* For a single file. The guest sees one inode there, so after a save by rename it would cut the new content to the
 * old size for as long as it trusts that. */
void virtiofsd_forbid_caching(bool rust, VirtiofsdCommand *command);
