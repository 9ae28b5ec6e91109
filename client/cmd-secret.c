/* Commands for secrets. A value is never an argument, since other users can read those and shells record them. */
#include <string.h>
#include <unistd.h>

#include "client/catalogue/catalogue.h"
#include "client/command.h"
#include "client/lookup.h"
#include "client/personal/encoding.h"
#include "client/print.h"
#include "client/secret-input.h"
#include "proto/units.h"

#define VALUE_HINT "Type it at the prompt, or pipe it in: `sbxctl secret set NAME < FILE`."

static int read_trimmed(const char *prompt, char **text, Error *error) {
        scoped_free char *raw = NULL;
        int r = secret_input_read(prompt, &raw, error);
        if (r < 0)
                return r;
        *text = trimmed_copy(raw, strlen(raw));
        return 0;
}

static int add_value(const char *name, json_t *params, Error *error) {
        scoped_free char *prompt = xasprintf("Value of %s", name), *value = NULL;
        int r = read_trimmed(prompt, &value, error);
        if (r < 0)
                return r;
        if (!*value)
                return error_set(error, EINVAL, VALUE_HINT, "the value of %s is empty", name);
        return json_object_set_new(params, "value", json_string(value));
}

static int add_oauth(const Invocation *invocation, json_t *params, Error *error) {
        scoped_free char *first = NULL, *second = NULL;
        int r = read_trimmed("Refresh token", &first, error);
        if (r == 0 && *first && isatty(STDIN_FILENO))
                r = read_trimmed("Client secret, if it has one", &second, error);
        if (r < 0)
                return r;

        size_t length = strcspn(first, "\n");
        scoped_free char *token = trimmed_copy(first, length);
        if (!second)
                second = trimmed_copy(first + length, strlen(first + length));
        if (!*token || strchr(second, '\n'))
                return error_set(error, EINVAL,
                                 "Give the refresh token on one line, and any client secret on the next.",
                                 "the input %s", *token ? "has more than two lines" : "is empty");

        return json_object_set_new(params, "oauth",
                                   json_pack("{ss ss ss ss* ss*}", "token_url", option_value(invocation, "oauth"),
                                             "client_id", option_value(invocation, "client-id"), "refresh_token", token,
                                             "client_secret", *second ? second : NULL, "scope",
                                             option_value(invocation, "scope")));
}

static int check_set_usage(const Invocation *invocation, Error *error) {
        static const char *const needs[][2] = {
                { "ttl", "command" }, { "oauth", "client-id" }, { "client-id", "oauth" }, { "scope", "oauth" }
        };
        static const char *const excludes[][2] = { { "command", "oauth" },
                                                   { "lan", "no-lan" },
                                                   { "issued-tokens", "no-issued-tokens" } };
        /* Neither is quoted: it is probably the value. */
        if (invocation->n_operands > 1 || strchr(invocation->operands[0], '='))
                return error_usage(error, VALUE_HINT, "a secret's value is never taken from the command line");
        if (!env_name_is_valid(invocation->operands[0]))
                return error_usage(error, "It is the variable that holds its placeholder, such as GH_TOKEN.",
                                   "a secret's name has only letters, digits and '_', and starts with no digit");

        for (size_t i = 0; i < N_ELEMENTS(needs); i++)
                if (option_given(invocation, needs[i][0]) && !option_given(invocation, needs[i][1]))
                        return error_usage(error, NULL, "--%s needs --%s", needs[i][0], needs[i][1]);
        for (size_t i = 0; i < N_ELEMENTS(excludes); i++)
                if (option_given(invocation, excludes[i][0]) && option_given(invocation, excludes[i][1]))
                        return error_usage(error, NULL, "--%s and --%s contradict each other", excludes[i][0],
                                           excludes[i][1]);

        uint64_t ms;
        if (option_given(invocation, "ttl") && duration_parse(option_value(invocation, "ttl"), &ms, error) < 0)
                return error_usage(error, error->hint, "--ttl: %s", error->message);
        return 0;
}

/* NULL leaves it as it was. */
static json_t *tristate(const Invocation *invocation, const char *yes, const char *no) {
        return option_given(invocation, yes) ? json_true() : option_given(invocation, no) ? json_false() : NULL;
}

static int add_sandbox(const Invocation *invocation, json_t *params, Error *error) {
        const char *typed = option_value(invocation, "sandbox");
        scoped_free char *name = NULL;
        int r = typed ? lookup_sandbox_name(invocation->link, typed, &name, error) : 0;
        return name ? json_object_set_new(params, "sandbox", json_string(name)) : r;
}

/* An entry is taken whole or not at all: what holds for its hosts says nothing about others. */
static int add_from_catalogue(const Invocation *invocation, json_t *params, Error *error) {
        if (option_given(invocation, "host"))
                return 0;
        json_auto_t *catalogue = NULL;
        int r = catalogue_load(invocation->link, &catalogue, error);
        if (r < 0)
                return r;

        const json_t *entry = json_object_get(json_object_get(catalogue, "secrets"), invocation->operands[0]);
        json_auto_t *flags = json_pack("{sO* sO*}", "lan", json_object_get(entry, "lan"), "issued_tokens",
                                       json_object_get(entry, "issued_tokens"));
        json_array_extend(json_object_get(params, "hosts"), json_object_get(entry, "hosts"));
        return json_object_update_missing(params, flags);
}

static void say_secret_is_set(const json_t *secret) {
        scoped_free char *hosts = texts_join(json_object_get(secret, "hosts"), ", ");
        scoped_free char *users = texts_join(json_object_get(secret, "used_by"), ", ");
        say("Set %s. It is sent only to %s.", text_of(secret, "name"), hosts);
        if (*users)
                say("It is used by %s.", users);
        else
                say("No sandbox has it yet. Give it to one with `sbxctl set NAME --secret %s`.",
                    text_of(secret, "name"));
}

static int command_secret_set(Invocation *invocation, Error *error) {
        const char *name = invocation->operands[0];
        json_auto_t *secret = NULL;
        json_auto_t *params =
                json_pack("{ss so ss* ss* so* so*}", "name", name, "hosts", option_values(invocation, "host"),
                          "command", option_value(invocation, "command"), "ttl", option_value(invocation, "ttl"), "lan",
                          tristate(invocation, "lan", "no-lan"), "issued_tokens",
                          tristate(invocation, "issued-tokens", "no-issued-tokens"));
        int r = check_set_usage(invocation, error);
        if (r == 0)
                r = link_connect(invocation->link, error);
        if (r == 0)
                r = add_sandbox(invocation, params, error);
        if (r == 0)
                r = add_from_catalogue(invocation, params, error);
        if (r == 0 && !option_given(invocation, "command"))
                r = option_given(invocation, "oauth") ? add_oauth(invocation, params, error)
                                                      : add_value(name, params, error);
        if (r == 0)
                r = link_call(invocation->link, "secret.set", json_incref(params), &secret, error);
        if (r == 0)
                say_secret_is_set(secret);
        return r;
}

static void add_secret_row(json_t *table, const json_t *secret) {
        scoped_free char *hosts = texts_join(json_object_get(secret, "hosts"), ",");
        scoped_free char *users = texts_join(json_object_get(secret, "used_by"), ",");
        scoped_free char *where = xasprintf("%s%s%s", hosts, json_get_bool(secret, "lan") ? " (lan)" : "",
                                            json_get_bool(secret, "issued_tokens") ? " (issued tokens)" : "");
        const char *source = json_get_bool(secret, "readable") ? text_of(secret, "source") : "lost: set it again";
        table_add(table, text_of(secret, "name"), text_or_dash(secret, "sandbox"), source, text_of(secret, "updated"),
                  *users ? users : "-", where, NULL);
}

static int command_secret_ls(Invocation *invocation, Error *error) {
        json_auto_t *secrets = NULL, *table = json_array();
        int r = link_call(invocation->link, "secret.list", NULL, &secrets, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(secrets, false);
                return 0;
        }

        size_t i;
        json_t *secret;
        table_add(table, "NAME", "ONLY FOR", "SOURCE", "UPDATED", "USED BY", "HOSTS", NULL);
        json_array_foreach(secrets, i, secret)
                add_secret_row(table, secret);
        table_print(table, "", true);
        return 0;
}

static int command_secret_rm(Invocation *invocation, Error *error) {
        json_auto_t *params = json_pack("{ss}", "name", invocation->operands[0]);
        int r = add_sandbox(invocation, params, error);
        if (r == 0)
                r = link_call(invocation->link, "secret.remove", json_incref(params), NULL, error);
        if (r == 0)
                say("Removed the secret %s.", invocation->operands[0]);
        return r;
}

static const Option set_options[] = {
        { "host", 0, "HOST[:PORT]",
          "Where it may be sent. May be repeated. Default: the catalogue's, as before, or well known." },
        { "lan", 0, NULL, "Its hosts may have private addresses." },
        { "no-lan", 0, NULL, "They may not any more." },
        { "issued-tokens", 0, NULL, "Its hosts also accept tokens that they issued, as container registries do." },
        { "no-issued-tokens", 0, NULL, "They do not any more." },
        { "sandbox", 0, "NAME", "The value is this sandbox's own, and is given to it." },
        { "command", 0, "CMD", "Get the value from this shell command, which runs on the host as you." },
        { "ttl", 0, "TIME", "How long the command's output holds. Default: 5m." },
        { "oauth", 0, "TOKEN_URL", "Refresh an OAuth token there. The input is the refresh token." },
        { "client-id", 0, "ID", "The OAuth client. Its secret, if any, is the second line of the input." },
        { "scope", 0, "SCOPE", "The OAuth scope to ask for." },
        { 0 },
};

static const Option rm_options[] = {
        { "sandbox", 0, "NAME", "Remove this sandbox's own value, and take the secret from it." },
        { 0 },
};

/* clang-format off */
const Command secret_commands[] = {
        { "secret set", command_secret_set,
          "SECRET [--host HOST[:PORT]]... [--lan] [--sandbox NAME] [--command CMD | --oauth TOKEN_URL --client-id ID]",
          1, SIZE_MAX, 0, { set_options },
          "Store a token, which sandboxes can use but never see.",
          "The value comes from standard input or a hidden prompt. In a sandbox that was given it with --secret, the\n"
          "variable SECRET holds a placeholder, which is swapped on the way to the secret's hosts." },
        { "secret ls", command_secret_ls, "[--json]", 0, 0, 0, { json_options },
          "List your secrets, without their values." },
        { "secret rm", command_secret_rm, "SECRET [--sandbox NAME]", 1, 1, 0, { rm_options },
          "Remove a secret, and with it the way to its hosts." },
        { 0 },
};
/* clang-format on */
