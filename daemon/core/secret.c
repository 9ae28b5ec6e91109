/* The list of secrets, and changes to it. */
#include "daemon/core/secret.h"

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/network.h"
#include "proto/rule.h"

#define COMMAND_TTL_MS (5 * 60 * 1000)

static Secret *secret_new(const json_t *row) {
        Secret *secret = xnew(Secret);
        secret->references = 1;
        secret->owner = (uid_t)json_get_uint(row, "owner");
        secret->sandbox = xstrdup(json_get_string(row, "sandbox"));
        secret->name = xstrdup(json_get_string(row, "name"));
        secret->id = xasprintf("%u/%s/%s", secret->owner, secret->sandbox ? secret->sandbox : "", secret->name);
        secret->definition = json_incref(json_object_get(row, "definition"));
        secret->sealed = xstrdup(json_get_string(row, "sealed"));
        secret->updated_ms = json_get_uint(row, "updated");
        return secret;
}

Secret *secret_ref(Secret *secret) {
        secret->references++;
        return secret;
}

void secret_unref(Secret *secret) {
        if (--secret->references > 0)
                return;
        json_decref(secret->definition);
        free(secret->id);
        free(secret->sandbox);
        free(secret->name);
        free(secret->sealed);
        free(secret->fetched);
        free(secret);
}

static void secret_enlist(Daemon *daemon, Secret *secret) {
        secret->listed = true;
        TAILQ_INSERT_TAIL(&daemon->secrets, secret, link);
}

static void secret_unlist(Daemon *daemon, Secret *secret) {
        secret->listed = false;
        TAILQ_REMOVE(&daemon->secrets, secret, link);
        secret_unref(secret);
}

int secrets_open(Daemon *daemon, Error *error) {
        scoped_free char *key_path = xasprintf("%s/secrets.key", host_settings(daemon->host)->state_dir);
        json_auto_t *rows = NULL;
        TAILQ_INIT(&daemon->secrets);
        int r = seal_key_load(key_path, &daemon->seal_key, error);
        if (r == 0)
                r = store_secret_list(daemon->store, &rows, error);
        for (size_t i = 0; i < json_array_size(rows); i++)
                secret_enlist(daemon, secret_new(json_array_get(rows, i)));
        return r;
}

int secret_save(Daemon *daemon, Secret *secret, Error *error) {
        return store_secret_put(daemon->store,
                                json_pack("{ss sI ss? ss sO ss sI}", "id", secret->id, "owner",
                                          (json_int_t)secret->owner, "sandbox", secret->sandbox, "name", secret->name,
                                          "definition", secret->definition, "sealed", secret->sealed, "updated",
                                          (json_int_t)secret->updated_ms),
                                error);
}

int secret_unseal(Daemon *daemon, const Secret *secret, json_t **content, Error *error) {
        int r = unseal(&daemon->seal_key, secret->id, secret->sealed, content, error);
        return r < 0 ? error_prefix(error, "cannot open the secret %s", secret->name) : 0;
}

void secrets_forget(Sandbox *sandbox) {
        Secret *secret, *next;
        TAILQ_FOREACH_SAFE(secret, &sandbox->daemon->secrets, link, next)
                if (streq(secret->sandbox, sandbox->id))
                        secret_unlist(sandbox->daemon, secret);
}

static Secret *secret_find(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *name) {
        Secret *secret;
        TAILQ_FOREACH(secret, &daemon->secrets, link)
                if (secret->owner == owner && streq(secret->sandbox, sandbox ? sandbox->id : NULL) &&
                    streq(secret->name, name))
                        return secret;
        return NULL;
}

Secret *secret_for(const Sandbox *sandbox, const char *name) {
        Secret *own = secret_find(sandbox->daemon, sandbox->owner, sandbox, name);
        return own ? own : secret_find(sandbox->daemon, sandbox->owner, NULL, name);
}

const json_t *secret_hosts(const Secret *secret) {
        return secret ? json_object_get(secret->definition, "hosts") : NULL;
}

json_t *secret_rules(const Secret *secret) {
        const json_t *hosts = secret_hosts(secret);
        json_t *rules = json_array();
        for (size_t i = 0; i < json_array_size(hosts); i++)
                json_array_append_new(rules, json_pack("{sO ss sb s[] s[]}", "rule", json_array_get(hosts, i),
                                                       "decision", "allow", "lan",
                                                       json_get_bool(secret->definition, "lan"), "methods", "paths"));
        return rules;
}

json_t *secret_new_placeholder(Daemon *daemon, const Secret *secret) {
        json_auto_t *content = NULL;
        secret_unseal(daemon, secret, &content, NULL);
        scoped_free char *placeholder = placeholder_new(secret->name, json_get_string(content, "value"));
        return json_string(placeholder);
}

void secrets_export(const Sandbox *sandbox, json_t *env) {
        const char *name;
        json_t *placeholder;
        json_object_foreach(network_secrets(sandbox), name, placeholder) {
                const Secret *secret = secret_for(sandbox, name);
                if (!secret)
                        continue;
                json_object_update_missing(env, json_object_get(secret->definition, "variables"));
                placeholder_export(name, json_string_value(placeholder), env);
        }
}

json_t *secrets_describe_given(const Sandbox *sandbox) {
        json_t *list = json_array(), *placeholder;
        const char *name;
        json_object_foreach(network_secrets(sandbox), name, placeholder) {
                const Secret *secret = secret_for(sandbox, name);
                json_array_append_new(list, json_pack("{ss sb sb}", "name", name, "set", secret != NULL, "own",
                                                      secret && secret->sandbox));
        }
        return list;
}

static json_t *secret_describe(Daemon *daemon, const Secret *secret) {
        json_t *users = json_array();
        const char *scope = NULL;
        const Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link) {
                if (sandbox->owner != secret->owner)
                        continue;
                if (streq(sandbox->id, secret->sandbox))
                        scope = sandbox->name;
                if (json_object_get(network_secrets(sandbox), secret_principal_name(secret->name)) &&
                    secret_for(sandbox, secret->name) == secret)
                        json_array_append_new(users, json_string(sandbox->name));
        }

        json_auto_t *content = NULL;
        json_t *description = json_pack("{ss ss? so so sb}", "name", secret->name, "sandbox", scope, "updated",
                                        json_time(secret->updated_ms), "used_by", users, "readable",
                                        secret_unseal(daemon, secret, &content, &(Error){ 0 }) == 0);
        json_object_update(description, secret->definition);
        json_object_del(description, "ttl_ms");
        return description;
}

json_t *secret_list(Daemon *daemon, uid_t owner) {
        json_t *list = json_array();
        const Secret *secret;
        TAILQ_FOREACH(secret, &daemon->secrets, link)
                if (secret->owner == owner)
                        json_array_append_new(list, secret_describe(daemon, secret));
        return list;
}

static int hosts_choose(const SecretSpec *spec, const Secret *model, json_t **out, Error *error) {
        json_auto_t *hosts = json_array();
        for (size_t i = 0; i < json_array_size(spec->hosts); i++) {
                HostPattern pattern;
                int r = host_pattern_parse(json_string_value(json_array_get(spec->hosts, i)), &pattern, error);
                if (r < 0)
                        return r;
                scoped_free char *text = host_port_format(pattern.host, pattern.port);
                json_array_append_new(hosts, json_string(text));
        }

        if (json_array_size(hosts) == 0)
                json_array_extend(hosts, (json_t *)secret_hosts(model));
        json_auto_t *known = secret_known_hosts(spec->name);
        if (json_array_size(hosts) == 0)
                json_array_extend(hosts, known);
        if (json_array_size(hosts) == 0)
                return error_set(error, EINVAL, "Name them with --host.", "which hosts %s is for is not known",
                                 spec->name);
        *out = ptr_move(&hosts);
        return 0;
}

static bool flag_choose(RpcTristate given, const SecretSpec *spec, const Secret *model, const char *key) {
        /* What held for the old hosts says nothing about new ones. */
        if (given == RPC_UNSET && model && json_array_size(spec->hosts) == 0)
                return json_get_bool(model->definition, key);
        return given == RPC_TRUE;
}

static int content_choose(const SecretSpec *spec, json_t **content, Error *error) {
        if (!!spec->value + !!spec->command + !!spec->oauth != 1)
                return error_set(error, EINVAL, NULL, "a secret needs exactly one of value, command and oauth");
        if (spec->oauth && !starts_with(json_get_string(spec->oauth, "token_url"), "https://"))
                return error_set(error, EINVAL, NULL, "the token URL must begin with https://");

        scoped_free char *value = NULL;
        int r = spec->value ? secret_value_clean(spec->name, spec->value, &value, error) : 0;
        if (r < 0)
                return r;
        *content = json_pack("{ss* ss* sO*}", "value", value, "command", spec->command, "oauth", spec->oauth);
        json_object_update(*content, spec->first_token);
        return 0;
}

static int secret_make(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const SecretSpec *spec, Secret **out,
                       Error *error) {
        if (!env_name_is_valid(spec->name))
                return error_set(error, EINVAL,
                                 "It is the variable that holds its placeholder: use letters, digits and '_'.",
                                 "'%s' is not a valid name for a secret", spec->name);

        const Secret *model = sandbox ? secret_for(sandbox, spec->name) : secret_find(daemon, owner, NULL, spec->name);
        json_auto_t *hosts = NULL, *content = NULL;
        int r = hosts_choose(spec, model, &hosts, error);
        if (r == 0)
                r = content_choose(spec, &content, error);
        if (r < 0)
                return r;

        json_auto_t *row =
                json_pack("{sI ss? ss sI s{ss sO sb sb sI}}", "owner", (json_int_t)owner, "sandbox",
                          sandbox ? sandbox->id : NULL, "name", spec->name, "updated", (json_int_t)now_realtime_ms(),
                          "definition", "source", json_object_iter_key(json_object_iter(content)), "hosts", hosts,
                          "lan", flag_choose(spec->lan, spec, model, "lan"), "issued_tokens",
                          flag_choose(spec->issued_tokens, spec, model, "issued_tokens"), "ttl_ms",
                          (json_int_t)(spec->ttl_ms ? spec->ttl_ms : COMMAND_TTL_MS));
        if (json_object_size(spec->variables) > 0)
                json_object_set(json_object_get(row, "definition"), "variables", spec->variables);
        *out = secret_new(row);
        (*out)->sealed = seal(&daemon->seal_key, (*out)->id, content);
        return 0;
}

static int room_check(Daemon *daemon, uid_t owner, Error *error) {
        size_t count = 0;
        const Secret *secret;
        TAILQ_FOREACH(secret, &daemon->secrets, link)
                count += secret->owner == owner;
        if (count >= LIMIT_SECRETS)
                return error_set(error, EDQUOT, "Remove one with `sbxctl secret rm`.", "you already have %zu secrets",
                                 count);
        return 0;
}

static int secret_record(Daemon *daemon, const Secret *secret, const Sandbox *sandbox, bool set, Error *error) {
        scoped_free char *hosts = json_dumps(secret_hosts(secret), 0);
        AuditEntry entry = { "credential", set ? "set" : "remove", secret->name, set ? "allow" : "deny",
                             "user",       set ? hosts : NULL };
        return audit_record_for(daemon, secret->owner, sandbox ? sandbox->name : NULL, &entry, error);
}

int secret_set(Daemon *daemon, uid_t owner, Sandbox *sandbox, const SecretSpec *spec, json_t **description,
               Error *error) {
        Secret *old = secret_find(daemon, owner, sandbox, spec->name);
        scoped(secret_unref) Secret *secret = NULL;
        int r = old ? 0 : room_check(daemon, owner, error);
        if (r == 0 && sandbox && !json_object_get(network_secrets(sandbox), secret_principal_name(spec->name)) &&
            json_object_size(network_secrets(sandbox)) >= LIMIT_SANDBOX_SECRETS)
                r = error_set(error, EDQUOT, NULL, "a sandbox can have at most %d secrets", LIMIT_SANDBOX_SECRETS);
        if (r == 0)
                r = secret_make(daemon, owner, sandbox, spec, &secret, error);
        if (r == 0)
                r = secret_record(daemon, secret, sandbox, true, error);
        if (r == 0)
                r = secret_save(daemon, secret, error);
        if (r < 0)
                return r;

        if (old)
                secret_unlist(daemon, old);
        secret_enlist(daemon, secret_ref(secret));
        network_publish_owner(daemon, owner);

        /* Only a value of its own: a key id that is set first must not give it the owner's AWS key. */
        if (sandbox && secret_find(daemon, owner, sandbox, secret_principal_name(spec->name))) {
                json_auto_t *names = json_pack("[s]", spec->name);
                r = network_apply_settings(sandbox, &(SandboxSettings){ .secrets = names }, error);
        }
        if (r == 0)
                r = daemon_sync(daemon, error);
        if (r == 0)
                *description = secret_describe(daemon, secret);
        return r;
}

/* The broker is its owner's, so its answer is checked like a caller's. */
static int sign_in_check(const json_t *tokens, Error *error) {
        static const RpcField claim = { .type = RPC_STRING, .max = LIMIT_CLAIM_BYTES };
        static const RpcField fields[] = {
                { "variables", RPC_MAP, .max = LIMIT_CLAIMS, .item = &claim },
                { "names", RPC_ENV },
                { "access_token", RPC_STRING, RPC_REQUIRED, .min = 1, .max = LIMIT_SECRET_BYTES },
                { "refresh_token", RPC_STRING, .min = 1, .max = LIMIT_SECRET_BYTES },
                { 0 },
        };
        json_t *variables = json_object_get(tokens, "variables");
        json_auto_t *kept = json_pack("{sO* sO* sO* sO*}", "variables", variables, "names", variables, "access_token",
                                      json_object_get(tokens, "access_token"), "refresh_token",
                                      json_object_get(tokens, "refresh_token"));
        return rpc_decode(fields, kept, NULL, error) < 0 ? error_prefix(error, "the issuer's answer") : 0;
}

/* What a refresh needs of a sign-in, or NULL if the issuer offers none. */
static json_t *oauth_for_refresh(const json_t *sign_in, const json_t *tokens) {
        static const char *const spent[] = { "code", "code_verifier", "redirect_uri", "state", "claims" };
        if (!json_get_string(tokens, "refresh_token"))
                return NULL;
        json_t *oauth = json_deep_copy(sign_in);
        for (size_t i = 0; i < N_ELEMENTS(spent); i++)
                json_object_del(oauth, spent[i]);
        json_object_set(oauth, "refresh_token", json_object_get(tokens, "refresh_token"));
        return oauth;
}

int secret_sign_in(Daemon *daemon, const Owner *owner, Sandbox *sandbox, const SecretSpec *spec, json_t **description,
                   Error *error) {
        /* A code works once, so whatever can be refused is refused first. */
        scoped(secret_unref) Secret *trial = NULL;
        json_auto_t *tokens = NULL;
        scoped_free char *access = NULL;
        int r = secret_find(daemon, owner->uid, sandbox, spec->name) ? 0 : room_check(daemon, owner->uid, error);
        if (r == 0)
                r = secret_make(daemon, owner->uid, sandbox, spec, &trial, error);
        if (r == 0)
                r = broker_refresh(daemon, owner, spec->oauth, &tokens, error);
        if (r == 0)
                r = sign_in_check(tokens, error);
        if (r == 0)
                r = secret_value_clean(spec->name, json_get_string(tokens, "access_token"), &access, error);
        if (r == 0 && sandbox && sandbox->removed)
                r = error_set(error, ENOENT, NULL, "'%s' was removed meanwhile", sandbox->name);
        if (r < 0)
                return r;

        json_auto_t *oauth = oauth_for_refresh(spec->oauth, tokens);
        json_auto_t *first = json_pack("{ss sI}", "access_token", access, "expires_ms",
                                       (json_int_t)(now_realtime_ms() + secret_token_life_ms(tokens)));
        SecretSpec signed_in = *spec;
        signed_in.oauth = oauth;
        signed_in.value = oauth ? NULL : access;
        signed_in.first_token = oauth ? first : NULL;
        signed_in.variables = json_object_get(tokens, "variables");
        return secret_set(daemon, owner->uid, sandbox, &signed_in, description, error);
}

int secret_remove(Daemon *daemon, uid_t owner, Sandbox *sandbox, const char *name, Error *error) {
        Secret *secret = secret_find(daemon, owner, sandbox, name);
        if (!secret)
                return error_set(error, ENOENT, "`sbxctl secret ls` lists them.", "you have no secret %s%s%s", name,
                                 sandbox ? " of its own for " : "", sandbox ? sandbox->name : "");

        secret_record(daemon, secret, sandbox, false, NULL);
        int r = store_secret_delete(daemon->store, secret->id, error);
        secret_unlist(daemon, secret);

        /* The sandbox must not fall back to the owner's value, which may be worth more. */
        json_auto_t *names = json_pack("[s]", name);
        Error ignored;
        if (sandbox && streq(name, secret_principal_name(name)))
                network_apply_settings(sandbox, &(SandboxSettings){ .remove_secrets = names }, &ignored);
        network_publish_owner(daemon, owner);
        return r < 0 ? error_prefix(error, "%s is taken away, but comes back when sbxd restarts", name)
                     : daemon_sync(daemon, error);
}
