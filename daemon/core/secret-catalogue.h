/* What is known of a secret by its name alone, and the shape of its placeholder. */
#pragma once

#include <jansson.h>

#include "proto/util.h"

#define AWS_KEY_ID "AWS_ACCESS_KEY_ID"
#define AWS_SECRET_KEY "AWS_SECRET_ACCESS_KEY"
#define AWS_SESSION_TOKEN "AWS_SESSION_TOKEN"

/* An array, which is empty for a name that is not well known. */
json_t *secret_known_hosts(const char *name);
/* The user name with which git sends it, or NULL if it is not for git. */
const char *secret_git_username(const char *name);

/* The three AWS names make one credential, which a sandbox is given under its principal name. */
const char *secret_principal_name(const char *name);
bool secret_is_aws(const char *name);

/* Random but for a well-known prefix, by which some clients choose a header. `value` may be NULL. */
char *placeholder_new(const char *name, const char *value);
/* Adds the variables that hold this placeholder in a guest. */
void placeholder_export(const char *name, const char *placeholder, json_t *env);
