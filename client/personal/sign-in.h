/* The user's half of an OAuth sign-in with PKCE (RFC 7636, RFC 8252). It ends with an authorization code, which sbxd
 * trades for tokens, so that no token passes through this process. */
#pragma once

#include "proto/schema.h"

typedef struct Issuer {
        const char *authorize_url, *token_url, *client_id, *scope;
        const char *redirect_uri;       /* http:// on loopback; without a port, any free one */
        const char *paste_redirect_uri; /* a page that shows the code, or NULL */
        json_t *parameters;             /* further ones for authorize_url */
        bool json;                      /* token_url takes JSON, and the state again */
        json_t *claims;                 /* see secret.set */
        const char *name;               /* what an `iss` in the answer must be (RFC 9207), or NULL */
        bool names_itself;              /* an answer without one is refused */
} Issuer;

/* Waits for the browser's redirect or a pasted line, and gives the `oauth` of secret.set. With `paste` it opens no
 * browser and no port. */
int sign_in(const Issuer *issuer, bool paste, json_t **oauth, Error *error);
