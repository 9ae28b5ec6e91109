/* Trades a refresh token or an authorization code for an access token: RFC 6749, sections 6 and 4.1.3. */
#pragma once

#include "daemon/broker/job.h"
#include "daemon/broker/route.h"

typedef struct OAuth {
        const char *token_url, *client_id, *client_secret, *refresh_token, *scope;
        const char *resource;                                    /* the server that the token is for: RFC 8707 */
        const char *code, *code_verifier, *redirect_uri, *state; /* in place of a refresh token */
        bool json;                                               /* the issuer takes JSON in place of a form */
        json_t *claims; /* for each variable, the keys that lead to its value in the ID token */
} OAuth;

extern const RpcField oauth_fields[];

/* Gives {"access_token", "refresh_token"?, "expires_in"?, "id_token"?, "variables"?}. */
int oauth_refresh(const Job *job, const OAuth *oauth, const Route *route, json_t **tokens, Error *error);
/* The same from the issuer's answer. -EACCES: it does not accept the client. Pure. */
int oauth_parse_answer(long status, const char *body, size_t size, json_t **tokens, Error *error);
/* Leaves out a claim that is missing, or is not a plain word. `id_token` may be NULL. Pure. */
json_t *oauth_read_claims(const char *id_token, const json_t *claims);
