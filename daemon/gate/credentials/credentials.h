/* The values of secrets, as sbxd gave them. Each is fetched when a request first needs it, once for all who wait. */
#pragma once

#include "daemon/gate/credentials/mask.h"
#include "daemon/gate/credentials/sigv4.h"
#include "daemon/gate/gate.h"

typedef struct SecretValue {
        unsigned references;
        json_t *answer; /* owns the texts */
        const char *text;
        AwsKey aws;
        Echoes echoes, session_echoes;
        uint64_t expires_ms; /* 0: never */
        bool doubted;        /* an origin has rejected it */
} SecretValue;

SecretValue *secret_value_ref(SecretValue *value);
void secret_value_unref(SecretValue *value);

/* One request's need of one secret. */
typedef struct Claim Claim;

/* `wake` only schedules work. It runs when claim_value() may have something new to say. */
Claim *claim_new(Gate *gate, const char *name, void (*wake)(void *userdata), void *userdata);
void claim_free(Claim *claim);
const char *claim_name(const Claim *claim);
/* Lends the value, or fails, or returns -EAGAIN. A value that came for this claim stays good for it until the policy
 * changes, however short its life, so a request that waits always gets somewhere. */
int claim_value(Claim *claim, SecretValue **value, Error *error);

/* The value that was fetched last, even if it has expired, or NULL. */
SecretValue *credentials_last_value(Gate *gate, const char *name);
/* Call it when the policy has changed. No value from before is used again, not even one that is on its way. */
void credentials_forget(Gate *gate);
/* After every claim has been freed. */
void credentials_free(Gate *gate);
