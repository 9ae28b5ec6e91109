/* Secrets: a value, the hosts that it is for, and where it comes from. A value leaves sbxd only for the gate of a
 * sandbox that was given it, or for an MCP server that names it. */
#pragma once

#include "daemon/core/machine.h"
#include "daemon/core/secret-catalogue.h"

typedef struct Secret {
        TAILQ_ENTRY(Secret) link;
        unsigned references;
        bool listed; /* once it is replaced or removed, work that is under way for it has no effect */

        char *id; /* owner, sandbox and name; also the label of its seal */
        uid_t owner;
        char *sandbox; /* its id, or NULL for all of the owner's */
        char *name;
        json_t *definition; /* {"source", "hosts", "lan", "issued_tokens", "ttl_ms", "variables"?} */
        char *sealed;       /* {"value"}, {"command"}, or {"oauth", "access_token", "expires_ms"} */
        uint64_t updated_ms;

        /* What a command or a refresh gave last. The times are on the wall clock. */
        char *fetched;
        uint64_t fetched_ms, expires_ms;
        bool fetching;
        Condition fetch_ended;
        Error failure;
} Secret;

typedef struct SecretSpec {
        const char *name, *value, *command;
        json_t *oauth, *hosts;
        RpcTristate lan, issued_tokens;
        uint64_t ttl_ms;
        /* What a sign-in gave besides: {"access_token", "expires_ms"}, and variables for the sandboxes. */
        json_t *first_token, *variables;
} SecretSpec;

int secrets_open(Daemon *daemon, Error *error);
Secret *secret_ref(Secret *secret);
void secret_unref(Secret *secret);
DEFINE_SCOPED(Secret, secret_unref);
int secret_save(Daemon *daemon, Secret *secret, Error *error);
int secret_unseal(Daemon *daemon, const Secret *secret, json_t **content, Error *error);
/* Drops the values of a sandbox that is being removed. */
void secrets_forget(Sandbox *sandbox);

/* The sandbox's own, or else its owner's, whether or not the sandbox was given it. */
Secret *secret_for(const Sandbox *sandbox, const char *name);
/* These two accept NULL. */
const json_t *secret_hosts(const Secret *secret);
json_t *secret_rules(const Secret *secret);
json_t *secret_new_placeholder(Daemon *daemon, const Secret *secret);
void secrets_export(const Sandbox *sandbox, json_t *env);
json_t *secrets_describe_given(const Sandbox *sandbox);
json_t *secret_list(Daemon *daemon, uid_t owner);

/* These wait until the gates have the change. `sandbox` may be NULL. */
int secret_set(Daemon *daemon, uid_t owner, Sandbox *sandbox, const SecretSpec *spec, json_t **description,
               Error *error);
/* The same for an `oauth` that holds an authorization code, which is first traded for tokens. */
int secret_sign_in(Daemon *daemon, const Owner *owner, Sandbox *sandbox, const SecretSpec *spec, json_t **description,
                   Error *error);
int secret_remove(Daemon *daemon, uid_t owner, Sandbox *sandbox, const char *name, Error *error);

/* secret-value.c */
/* Checks a value, and gives it without the white space around it. */
int secret_value_clean(const char *name, const char *value, char **clean, Error *error);
/* How long the access token in an issuer's answer may be used. */
uint64_t secret_token_life_ms(const json_t *tokens);
/* Waits. What a gate gets for one of its sandbox's secrets. */
int secret_value_get(Machine *machine, const char *name, json_t **result, Error *error);
/* Waits. The value of one of the owner's secrets, for an MCP server. Why it failed is for the user alone. */
int secret_value_for_owner(Daemon *daemon, const Owner *owner, Secret *secret, char **value, Error *error);
/* An origin has turned it down. */
void secret_value_doubt(Sandbox *sandbox, const char *name);
