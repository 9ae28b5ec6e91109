/* What the local folders hold: an entry for each on the home disk, which notes the path that it belongs at. Only jobs
 * call these, from any view. */
#pragma once

#include "proto/error.h"

/* Makes the store, and puts it where every view has it. Leaves the caller in the bare view. */
int store_open(Error *error);
/* The entry for a path, whether or not it exists. */
char *store_entry(const char *path);
/* The path that an entry belongs at, read from the entry or from a mount of it. NULL for any other folder. */
char *store_label(const char *folder);
/* The paths of all entries, and a NULL. */
char **store_list(void);
void store_list_free(char **paths);
DEFINE_SCOPED(char *, store_list_free);

int store_add(const char *path, Error *error);
void store_move(const char *from, const char *to);
