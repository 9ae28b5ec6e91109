#include "client/personal/registries.h"

#include <string.h>

#include "client/personal/encoding.h"
#include "client/print.h"

static bool has_rule(const json_t *sandbox, const char *host) {
        const json_t *rules = json_object_get(sandbox, "rules");
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const json_t *rule = json_array_get(rules, i);
                if (streq(text_of(rule, "rule"), host) && !json_get_string(rule, "secret"))
                        return true;
        }
        return false;
}

static int give_rule(Link *link, const char *sandbox, const char *host, Error *error) {
        int r = link_call(link, "rule.add", json_pack("{ss ss sb}", "sandbox", sandbox, "rule", host, "lan", true),
                          NULL, error);
        if (r == 0)
                say("Allowed %s, a registry in your ~/.npmrc.", host);
        return r;
}

static int give_secret(Link *link, const char *sandbox, const char *name, const json_t *need, Error *error) {
        const char *host = text_of(need, "host");
        int r = link_call(
                link, "secret.set",
                json_pack("{ss ss s[s] sb}", "name", name, "value", text_of(need, "value"), "hosts", host, "lan", true),
                NULL, error);
        if (r == 0)
                r = link_call(link, "sandbox.set", json_pack("{ss s[s]}", "sandbox", sandbox, "secrets", name), NULL,
                              error);
        if (r == 0)
                say("Allowed %s, a registry in your ~/.npmrc. Its token stays on the host, as the secret %s.", host,
                    name);
        return r;
}

static bool take_away(Link *link, const char *sandbox, const char *key) {
        Error error;
        json_t *params = json_pack("{ss s[s]}", "sandbox", sandbox,
                                   env_name_is_valid(key) ? "remove_secrets" : "remove_allow", key);
        int r = link_call(link, "sandbox.set", params, NULL, &error);
        if (r == 0)
                say("Took away %s, which came from your ~/.npmrc.", key);
        else if (r != -ENOENT)
                say("Cannot take away %s: %s", key, error.message);
        return r == 0 || r == -ENOENT;
}

void registries_apply(Link *link, const json_t *sandbox, const json_t *needs, json_t *given) {
        const char *name = text_of(sandbox, "name"), *key;
        json_t *value;
        void *next;
        json_object_foreach_safe(given, next, key, value)
                if (!json_object_get(needs, key) && take_away(link, name, key))
                        json_object_del(given, key);

        json_object_foreach((json_t *)needs, key, value) {
                scoped_free char *text = must(json_dumps(value, 0)), *digest = digest_of(text, strlen(text));
                bool secret = json_object_get(value, "value");
                if (streq(json_get_string(given, key), digest) || (!secret && has_rule(sandbox, key)))
                        continue;
                Error error;
                if ((secret ? give_secret(link, name, key, value, &error) : give_rule(link, name, key, &error)) < 0)
                        say("Cannot allow %s, a registry in your ~/.npmrc: %s", text_of(value, "host"), error.message);
                else
                        json_object_set_new(given, key, json_string(digest));
        }
}
