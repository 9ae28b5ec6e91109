/* The value of a secret at this moment. However many gates ask at once, a command runs once and a token is refreshed
 * once: refresh tokens rotate, and a second use of one would log the user out. */
#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/network.h"
#include "daemon/core/secret.h"
#include "proto/log.h"

#define WHITE_SPACE " \t\r\n"
#define RETRY_MS 2000 /* a guest cannot make a command run, or a token be refreshed, more often */
#define TOKEN_LIFE_DEFAULT_S 3600
#define TOKEN_MARGIN_MAX_MS 60000
#define GATE_CACHE_MAX_MS 60000 /* the gate's clock stands still while the host sleeps */

static int check_header_text(const char *name, const char *text, Error *error) {
        for (const char *c = text; *c; c++)
                if ((uint8_t)*c < ' ' || *c == 0x7f)
                        return error_set(error, EINVAL, "It goes into an HTTP header, so it must be one line.",
                                         "the value of %s has a line break or a control character", name);
        if (!text[0] || strlen(text) > LIMIT_SECRET_BYTES || !text_is_utf8(text))
                return error_set(error, EINVAL, NULL, "the value of %s must be 1 to %d bytes of text", name,
                                 LIMIT_SECRET_BYTES);
        return 0;
}

static bool is_aws_document(const char *name, const char *value) {
        return streq(name, AWS_SECRET_KEY) && value[0] == '{';
}

static int aws_document_clean(const char *text, char **clean, Error *error) {
        json_auto_t *document = json_loads(text, 0, NULL);
        json_auto_t *kept = json_pack("{ss ss ss*}", "access_key_id", json_get_string(document, "AccessKeyId"), "value",
                                      json_get_string(document, "SecretAccessKey"), "session_token",
                                      json_get_string(document, "SessionToken"));
        if (!kept)
                return error_set(error, EINVAL,
                                 "Give the key alone, or what `aws configure export-credentials` prints.",
                                 "the value of %s is not JSON with AccessKeyId and SecretAccessKey", AWS_SECRET_KEY);

        const char *key;
        json_t *part;
        json_object_foreach(kept, key, part)
                if (check_header_text(AWS_SECRET_KEY, json_string_value(part), error) < 0)
                        return -EINVAL;
        *clean = must(json_dumps(kept, JSON_COMPACT));
        return 0;
}

int secret_value_clean(const char *name, const char *value, char **clean, Error *error) {
        if (starts_with(value, "\xef\xbb\xbf"))
                value += 3;
        scoped_free char *text = xstrdup(value + strspn(value, WHITE_SPACE));
        for (size_t length = strlen(text); length > 0 && strchr(WHITE_SPACE, text[length - 1]); length--)
                text[length - 1] = '\0';

        if (is_aws_document(name, text))
                return aws_document_clean(text, clean, error);
        int r = check_header_text(name, text, error);
        if (r == 0)
                *clean = ptr_move(&text);
        return r;
}

typedef struct Fetch {
        Secret *secret;
        Daemon *daemon;
        Owner owner;
        Sandbox *sandbox; /* that needs it, or NULL */
        json_t *content;
} Fetch;

static int fetch_command(Fetch *fetch, char **value, uint64_t *life_ms, Error *error) {
        scoped_free char *output = NULL;
        int r = broker_run_command(fetch->daemon, &fetch->owner, json_get_string(fetch->content, "command"), &output,
                                   error);
        *life_ms = json_get_uint(fetch->secret->definition, "ttl_ms");
        return r < 0 ? r : secret_value_clean(fetch->secret->name, output, value, error);
}

/* The issuer may have just retired the old refresh token, so the new one is kept even if it cannot be stored. */
static void tokens_keep(Fetch *fetch) {
        Daemon *daemon = fetch->daemon;
        Secret *secret = fetch->secret;
        free(secret->sealed);
        secret->sealed = seal(&daemon->seal_key, secret->id, fetch->content);

        Error error;
        if (secret->listed && (secret_save(daemon, secret, &error) < 0 || daemon_sync(daemon, &error) < 0))
                log_error("cannot store the refreshed %s: %s", secret->name, error.message);
}

uint64_t secret_token_life_ms(const json_t *tokens) {
        uint64_t seconds = MIN(json_get_uint(tokens, "expires_in"), UINT32_MAX);
        uint64_t life_ms = 1000 * (seconds ? seconds : TOKEN_LIFE_DEFAULT_S);
        return life_ms - MIN(life_ms / 10, TOKEN_MARGIN_MAX_MS);
}

static int fetch_token(Fetch *fetch, char **value, uint64_t *life_ms, Error *error) {
        json_t *oauth = json_object_get(fetch->content, "oauth");
        json_auto_t *tokens = NULL;
        int r = broker_refresh(fetch->daemon, &fetch->owner, oauth, &tokens, error);
        if (r < 0)
                return r;

        *life_ms = secret_token_life_ms(tokens);
        const char *access = json_get_string(tokens, "access_token");
        r = secret_value_clean(fetch->secret->name, access ? access : "", value, error);

        if (json_get_string(tokens, "refresh_token"))
                json_object_set(oauth, "refresh_token", json_object_get(tokens, "refresh_token"));
        json_object_update_new(fetch->content, json_pack("{ss? sI}", "access_token", *value, "expires_ms",
                                                         (json_int_t)(now_realtime_ms() + *life_ms)));
        tokens_keep(fetch);
        return r;
}

/* A task of its own, so that a gate which gives up cannot break off a refresh halfway. */
static void fetch_run(void *argument) {
        scoped_free Fetch *fetch = argument;
        scoped(secret_unref) Secret *secret = fetch->secret;
        scoped(sandbox_unref) Sandbox *sandbox = fetch->sandbox;
        json_auto_t *content = fetch->content;

        bool oauth = json_object_get(content, "oauth");
        char *value = NULL;
        uint64_t life_ms = 0;
        AuditEntry entry = { "credential", oauth ? "refresh" : "run command", secret->name, "allow", "sbxd" };
        int r = audit_record_for(fetch->daemon, secret->owner, sandbox ? sandbox->name : NULL, &entry,
                                 &secret->failure);
        if (r == 0)
                r = (oauth ? fetch_token : fetch_command)(fetch, &value, &life_ms, &secret->failure);
        if (r < 0 && sandbox) {
                entry.decision = "deny";
                entry.detail = secret->failure.message;
                audit_count(sandbox, &entry);
        }

        free(secret->fetched);
        secret->fetched = value;
        secret->fetched_ms = now_realtime_ms();
        secret->expires_ms = secret->fetched_ms + (r < 0 ? RETRY_MS : life_ms);
        secret->fetching = false;
        condition_wake(&secret->fetch_ended);
}

static void fetch_unless_fresh(Daemon *daemon, const Owner *owner, Sandbox *sandbox, Secret *secret, json_t *content) {
        /* A token from a sign-in, or from before sbxd restarted. */
        if (!secret->fetched_ms && json_get_string(content, "access_token")) {
                secret->fetched = xstrdup(json_get_string(content, "access_token"));
                secret->expires_ms = json_get_uint(content, "expires_ms");
                secret->fetched_ms = 1;
        }

        if (!secret->fetching && now_realtime_ms() >= secret->expires_ms) {
                Fetch *fetch = xnew(Fetch);
                *fetch = (Fetch){ secret_ref(secret), daemon, *owner, sandbox ? sandbox_ref(sandbox) : NULL,
                                  json_incref(content) };
                secret->fetching = true;
                task_start(fetch_run, fetch);
        }
        while (secret->fetching)
                task_wait(&secret->fetch_ended, 0);
}

/* Sets result[key], and lowers result["ttl_ms"] to the value's life. -EAGAIN if the secret was replaced meanwhile. */
static int value_add(Machine *machine, Secret *unreferenced, const char *key, json_t *result, Error *error) {
        scoped(secret_unref) Secret *secret = secret_ref(unreferenced);
        json_auto_t *content = NULL;
        int r = secret_unseal(machine->sandbox->daemon, secret, &content, error);
        if (r < 0)
                return r;

        const char *value = json_get_string(content, "value");
        if (!value) {
                fetch_unless_fresh(machine->sandbox->daemon, &machine->owner, machine->sandbox, secret, content);
                if (!secret->listed)
                        return error_set(error, EAGAIN, NULL, "%s was replaced meanwhile", secret->name);
                /* Why it failed may quote a command's output, which is for the user alone. */
                if (!secret->fetched)
                        return error_set(error, EIO, "The user can see why with `sbxctl log --denied`.",
                                         "the host could not get a value for %s", secret->name);

                uint64_t now = now_realtime_ms(), other = json_get_uint(result, "ttl_ms");
                uint64_t left = MIN(MAX(secret->expires_ms, now + 1) - now, other ? other : GATE_CACHE_MAX_MS);
                json_object_set_new(result, "ttl_ms", json_integer((json_int_t)left));
                value = secret->fetched;
        }

        if (is_aws_document(secret->name, value))
                json_object_update_new(result, json_loads(value, 0, NULL));
        else
                json_object_set_new(result, key, json_string(value));
        return 0;
}

/* From the same scope as the key, since parts of two credentials make none. */
static int aws_parts_add(Machine *machine, const Secret *key, json_t *result, Error *error) {
        static const char *const parts[][2] = { { AWS_KEY_ID, "access_key_id" },
                                                { AWS_SESSION_TOKEN, "session_token" } };
        for (size_t i = 0; i < N_ELEMENTS(parts); i++) {
                Secret *part = secret_for(machine->sandbox, parts[i][0]);
                int r = part && streq(part->sandbox, key->sandbox)
                                ? value_add(machine, part, parts[i][1], result, error)
                                : 0;
                if (r < 0)
                        return r;
        }
        if (!json_object_get(result, "access_key_id"))
                return error_set(error, ENOENT, "The user can run `sbxctl secret set " AWS_KEY_ID "`.",
                                 "%s is set on the host, but %s is not", AWS_SECRET_KEY, AWS_KEY_ID);
        return 0;
}

static Secret *secret_given(const Sandbox *sandbox, const char *name) {
        bool given = json_object_get(network_secrets(sandbox), name) && !network_is(sandbox, "offline");
        return given ? secret_for(sandbox, name) : NULL;
}

static int value_get_once(Machine *machine, const char *name, json_t **out, Error *error) {
        Secret *found = secret_given(machine->sandbox, name);
        if (!found)
                return error_set(error, ENOENT, NULL, "this sandbox has no secret %s", name);

        scoped(secret_unref) Secret *secret = secret_ref(found);
        json_auto_t *result = json_pack("{si}", "ttl_ms", 0);
        int r = value_add(machine, secret, "value", result, error);
        if (r == 0 && secret_is_aws(name) && !json_object_get(result, "access_key_id"))
                r = aws_parts_add(machine, secret, result, error);

        /* A new value must not meet the old hosts in the gate. */
        if (r == 0 && !machine->sandbox->network->gate_is_current)
                r = network_tell_gate(machine, error);
        if (r == 0 && secret_given(machine->sandbox, name) != secret)
                r = error_set(error, EAGAIN, NULL, "%s was replaced meanwhile", name);
        if (r == 0)
                *out = ptr_move(&result);
        return r;
}

int secret_value_get(Machine *machine, const char *name, json_t **result, Error *error) {
        int r = value_get_once(machine, name, result, error);
        return r == -EAGAIN ? value_get_once(machine, name, result, error) : r;
}

int secret_value_for_owner(Daemon *daemon, const Owner *owner, Secret *unreferenced, char **out, Error *error) {
        scoped(secret_unref) Secret *secret = secret_ref(unreferenced);
        json_auto_t *content = NULL;
        int r = secret_unseal(daemon, secret, &content, error);
        if (r < 0)
                return r;

        const char *value = json_get_string(content, "value");
        if (!value)
                fetch_unless_fresh(daemon, owner, NULL, secret, content);
        if (!secret->listed)
                return error_set(error, EAGAIN, "Try again.", "%s was replaced meanwhile", secret->name);
        if (!value && !secret->fetched)
                return error_set(error, EIO, secret->failure.hint, "cannot get a value for %s: %s", secret->name,
                                 secret->failure.message);
        *out = xstrdup(value ? value : secret->fetched);
        return 0;
}

void secret_value_doubt(Sandbox *sandbox, const char *name) {
        Secret *secret = secret_given(sandbox, name);
        if (secret && secret->fetched)
                secret->expires_ms = MIN(secret->expires_ms, secret->fetched_ms + RETRY_MS);
}
