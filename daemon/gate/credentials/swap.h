/* Finds the credentials in a request to a host that has secrets, and puts values in the place of placeholders. */
#pragma once

#include <jansson.h>

#include "daemon/gate/http/head.h"
#include "proto/error.h"
#include "proto/limits.h"

typedef struct BoundSecret {
        const char *name, *placeholder;
        bool aws;
        bool used;         /* set by swap_find() */
        const char *value; /* the caller sets it for swap_apply() */
} BoundSecret;

/* The secrets of one host. It borrows from the policy. */
typedef struct Binding {
        BoundSecret secrets[LIMIT_SANDBOX_SECRETS];
        size_t count;
        bool has_token;     /* one of them is not for AWS */
        bool issued_tokens; /* one of them allows tokens that the host issued */
} Binding;

void binding_init(Binding *binding, const json_t *secrets, const char *host, uint16_t port);

/* Marks the secrets whose placeholders the request presents. Fails with -EPERM at any other credential. */
int swap_find(Binding *binding, const Head *request, Error *error);
/* For a request that passed. Leaves AWS signatures alone. Returns the base64 that it made for Basic, or NULL. */
char *swap_apply(Binding *binding, Head *request);
