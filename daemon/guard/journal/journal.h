/* The journal of one share: it remembers what the sandbox made, changed and deleted, sums up reads and writes for the
 * audit log, and puts precious deletions to the monitor. Its hooks are in guard.h; this is what it can tell the policy.
 * Paths are below the share, with no leading slash. */
#pragma once

#include "daemon/guard/guard.h"

/* Whether the sandbox made this file or folder, and the host has not changed the file since. Makes no system call. */
bool journal_made(Journal *journal, const char *path, const struct stat *st);
/* Whether git tracks the file, or one in the folder, on evidence that the sandbox cannot have forged. Reads the index
 * if it has changed. */
bool journal_tracked(Journal *journal, const char *path, const struct stat *st);
/* Where the file was before the sandbox renamed it or a parent, or else `path` again. Free it. */
char *journal_origin(Journal *journal, const char *path);

/* Lists a file that the guard itself wrote or removed on the sandbox's behalf. A new one is free to delete. */
void journal_note_write(Journal *journal, const char *path, bool existed, bool exists);
