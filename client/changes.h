/* What a sandbox changed in the folders that it shares with the host. */
#pragma once

#include "client/link.h"

/* An array of {path, change, is_folder, from?}, sorted by path. Warns of folders whose changes are not all known. */
int changes_live(Link *link, const char *sandbox, json_t **changes, Error *error);
/* One line each. Paths below the current folder are shown relative to it. */
void changes_print(const json_t *changes);
