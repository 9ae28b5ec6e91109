/* What earlier runs have copied into a sandbox, kept on the host so that an unchanged set-up needs no guest. It only
 * saves work: a record that is lost or damaged is an empty one. */
#pragma once

#include "client/link.h"

/* An object, with the object "registries". */
json_t *record_load(const char *home, const Link *link, const json_t *sandbox);
int record_save(const char *home, const Link *link, const json_t *sandbox, const json_t *record, Error *error);
