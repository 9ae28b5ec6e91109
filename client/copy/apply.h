/* Brings the changes of a sandbox's copies back. All the copies are checked before any folder changes. */
#pragma once

#include "client/link.h"

typedef struct Application {
        const json_t *copies;            /* some of the sandbox's */
        const char *branch;              /* NULL for the working trees */
        const char *expected;            /* what `diff` gave as the changes' id, or NULL */
        const json_t *include, *exclude; /* globs, or NULL */
} Application;

int copies_apply(Link *link, const json_t *sandbox, const Application *application, Error *error);
