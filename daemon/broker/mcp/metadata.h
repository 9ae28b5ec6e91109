/* Where OAuth's documents are found, and what they must say: RFC 9728 for a server, RFC 8414 and OpenID Connect
 * Discovery for its issuer. Pure. */
#pragma once

#include "proto/schema.h"

bool urls_share_origin(const char *a, const char *b);
char *url_origin(const char *url);
/* A parameter of a WWW-Authenticate header, or NULL. `header` may be NULL. */
char *challenge_parameter(const char *header, const char *name);

/* Lists of URLs, in the order in which they are tried. */
json_t *resource_metadata_urls(const char *server);
json_t *issuer_metadata_urls(const char *issuer);

int resource_metadata_check(const json_t *metadata, const char *server, Error *error);
int issuer_metadata_check(const json_t *metadata, const char *issuer, Error *error);
/* What to ask for, or NULL. `challenged` and `resource` may be NULL. */
char *scope_choose(const char *challenged, const json_t *resource, const json_t *issuer);
