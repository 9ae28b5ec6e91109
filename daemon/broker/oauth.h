/* Trades a refresh token for an access token: RFC 6749, section 6. */
#pragma once

#include "daemon/broker/job.h"
#include "daemon/broker/route.h"

typedef struct OAuth {
        const char *token_url, *client_id, *client_secret, *refresh_token, *scope;
} OAuth;

extern const RpcField oauth_fields[];

/* Gives {"access_token", "refresh_token"?, "expires_in"?}. */
int oauth_refresh(const Job *job, const OAuth *oauth, const Route *route, json_t **tokens, Error *error);
/* The same from the issuer's answer. -EACCES: it does not accept the client. Pure. */
int oauth_parse_answer(long status, const char *body, size_t size, json_t **tokens, Error *error);
