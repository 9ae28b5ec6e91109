/* AWS Signature Version 4. The guest signs with a made-up key, so its signature says only what is to be signed. */
#pragma once

#include <event2/buffer.h>
#include <time.h>

#include "daemon/gate/http/head.h"
#include "proto/error.h"

typedef struct AwsKey {
        const char *id, *secret;
        const char *session_token; /* or NULL */
} AwsKey;

typedef struct Sigv4 {
        char region[64], service[64];
        char signed_fields[4096];
        bool needs_body; /* the request does not state its payload's hash */
} Sigv4;

/* Reads the request's Authorization, and refuses what cannot be signed again. */
int sigv4_parse(const Head *request, Sigv4 *sigv4, Error *error);
/* Replaces the signature, the date and the session token. `body` is read only if it is needed. */
void sigv4_sign(const Sigv4 *sigv4, const AwsKey *key, time_t now, Head *request, struct evbuffer *body);
