/* A settings file that a sandbox can write counts only once its owner has seen and accepted that exact content. sbxd
 * keeps the record, where no sandbox reaches it. The file is read once: what is shown is what is recorded and used. */
#pragma once

#include "client/link.h"

typedef struct Acceptance {
        char *path;
        char sha256[65];
        json_t *settings;  /* what the file says now */
        json_t *earlier;   /* what it said when it was last accepted, or NULL */
        bool accepted;     /* that was this very content */
        char *writable_by; /* a sandbox that can write it now, or NULL */
} Acceptance;

int acceptance_look_up(Link *link, const char *path, const char *text, size_t size, json_t *settings,
                       Acceptance **acceptance, Error *error);
void acceptance_free(Acceptance *acceptance);
DEFINE_SCOPED(Acceptance, acceptance_free);

/* Lists every setting, and marks what differs from the earlier content. */
void acceptance_show(const Acceptance *acceptance);
/* Fails unless `sha256` is the content's, or, if that is NULL, standard input says yes. */
int acceptance_obtain(const Acceptance *acceptance, const char *sha256, Error *error);
int acceptance_record(Link *link, const Acceptance *acceptance, Error *error);
