/* The monitor's word on one destructive request that carries a credential. Origins and clients give up sooner than a
 * user answers, so the question outlives its request, and the same request takes it up when it is sent again. */
#pragma once

#include "daemon/gate/gate.h"

typedef struct Deed {
        const char *host;
        uint16_t port;
        const char *method, *path; /* whole, since they tell one request from another */
        const char *shown;         /* what the user is told */
} Deed;

/* `wake` only schedules work. It runs when consent_check() has something new to say. */
Consent *consent_ask(Gate *gate, const Deed *deed, void (*wake)(void *userdata), void *userdata);
/* 0 for yes, -EAGAIN, -EACCES for a no that sbxd has recorded, or why it could not be asked. */
int consent_check(const Consent *consent, Error *error);
/* Accepts NULL. */
void consent_release(Consent *consent);
