/* Puts a hostile tree below a target folder, all of it or none. Files wait in a hidden folder of the target, and are
 * then renamed into place. No path may lead up or through a symlink, whether that was there or has just landed. */
#pragma once

#include <sys/stat.h>

#include "proto/error.h"

typedef struct Landing Landing;

int landing_open(const char *target, Landing **landing, Error *error);
/* `target` is then only what messages call it. */
int landing_open_at(int folder, const char *path, const char *target, Landing **landing, Error *error);
/* Removes the hidden folder, and with it all that a commit has replaced. */
void landing_free(Landing *landing);
DEFINE_SCOPED(Landing, landing_free);

typedef struct Inode {
        dev_t device;
        ino_t number;
        nlink_t links; /* 0 if nothing is there */
} Inode;

typedef struct Present {
        mode_t mode; /* 0 if nothing is there */
        char *data;  /* a file's content or a symlink's target; NULL for anything else, and if it is too large */
        size_t size;
        Inode inode;
} Present;

/* What is at `path` now. The caller frees the data. */
int landing_look(const Landing *landing, const char *path, size_t max, Present *present, Error *error);

/* These four change nothing but the hidden folder. The first returns a descriptor to write to and close. The umask
 * applies, and set-id bits are dropped. A folder that is there keeps its mode, and a new one is open to its owner.
 * A removal takes along the folders that it leaves empty. */
int landing_add_file(Landing *landing, const char *path, mode_t mode, Error *error);
int landing_add_symlink(Landing *landing, const char *path, const char *target, Error *error);
int landing_add_folder(Landing *landing, const char *path, mode_t mode, Error *error);
int landing_add_removal(Landing *landing, const char *path, Error *error);

/* What those have planned, in their order. Dropping takes one out of the plan, and returns the size of its file. */
size_t landing_count(const Landing *landing);
const char *landing_path(const Landing *landing, size_t index);
bool landing_is_folder(const Landing *landing, size_t index);
uint64_t landing_drop(Landing *landing, size_t index);

/* Removes, then puts the rest in place. A file never replaces a folder. A failure undoes it all. */
int landing_commit(Landing *landing, Error *error);
/* Takes a commit back. If that fails, what was replaced stays in the hidden folder, which the error names. */
int landing_undo(Landing *landing, Error *error);
