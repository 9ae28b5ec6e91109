/* Lists how two hostile git trees differ. Every path that comes out stays below the top and outside any .git. */
#pragma once

#include "client/copy/libgit.h"

typedef struct Version {
        git_filemode_t mode; /* 0 if there is no such file; never a tree's */
        git_oid id;
} Version;

typedef struct Change {
        char *path;
        Version before, after;
} Change;

typedef struct Changes {
        Change *at;
        size_t count;
        Ids trees; /* the new ones, each after those in it */
        size_t effort;
} Changes;

/* Adds to `changes`, whose limits count for all calls together. `before` may be NULL for an empty tree. */
int compare_trees(git_repository *objects, const git_oid *before, const git_oid *after, Changes *changes, Error *error);
void changes_clear(Changes *changes);
#define scoped_changes __attribute__((cleanup(changes_clear))) Changes

bool version_is_file(const Version *version);
/* The mode is 0 also if the trees on the way are not there. */
Version version_in(git_repository *objects, const git_oid *tree, const char *path);
const char *change_word(const Change *change);
/* Whether some file system would take this name for .git. */
bool name_is_git(const char *name);
