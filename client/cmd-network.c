/* Commands that give and take network rules. */
#include "client/command.h"
#include "client/describe.h"
#include "client/lookup.h"
#include "client/print.h"
#include "proto/rule.h"

static const char *whom(const Invocation *invocation) {
        return option_given(invocation, "always") ? "all your sandboxes" : invocation->sandbox;
}

static json_t *rule_params(const Invocation *invocation) {
        return json_pack("{ss ss sb}", "sandbox", invocation->sandbox, "rule", invocation->operands[1], "always",
                         option_given(invocation, "always"));
}

/* Adding --lan to a narrowed rule, without its --method and --path, would otherwise widen it unnoticed. */
static void say_what_was_lifted(const json_t *earlier, const json_t *rule) {
        size_t i;
        json_t *old;
        json_array_foreach(earlier, i, old) {
                if (rule_is_narrowed(rule) || !rule_is_narrowed(old) ||
                    !streq(text_of(old, "rule"), text_of(rule, "rule")))
                        continue;
                scoped_free char *terms = rule_terms(old);
                if (streq(text_of(old, "scope"), text_of(rule, "scope")))
                        say("This replaces a narrower rule: %s.", terms);
                else
                        say("A narrower rule %s still limits it: %s.", scope_words(text_of(old, "scope")), terms);
        }
}

static int command_allow(Invocation *invocation, Error *error) {
        const char *name = invocation->sandbox;
        json_auto_t *before = NULL, *rule = NULL;
        int r = lookup_sandbox(invocation->link, name, &before, error);
        if (r < 0)
                return r;

        json_t *params = rule_params(invocation);
        json_object_update_new(params, json_pack("{sb so so}", "lan", option_given(invocation, "lan"), "methods",
                                                 option_values(invocation, "method"), "paths",
                                                 option_values(invocation, "path")));
        r = link_call(invocation->link, "rule.add", params, &rule, error);
        if (r < 0)
                return r;

        scoped_free char *terms = rule_terms(rule);
        say("Allowed %s for %s%s%s.", text_of(rule, "rule"), whom(invocation), *terms ? ": " : "", terms);
        say_what_was_lifted(json_object_get(before, "rules"), rule);
        if (json_get_bool(before, "offline"))
                say("%s is offline, so no rule holds until `sbxctl set %s --no-offline`.", name, name);
        return 0;
}

static int command_disallow(Invocation *invocation, Error *error) {
        json_auto_t *result = NULL;
        int r = link_call(invocation->link, "rule.remove", rule_params(invocation), &result, error);
        if (r < 0)
                return r;
        say("Removed %s from the rules of %s.", text_of(result, "rule"), whom(invocation));
        if (*text_of(result, "still_through"))
                say("%s can still reach it, through the rule %s. `sbxctl show %s` says where that comes from.",
                    invocation->sandbox, text_of(result, "still_through"), invocation->sandbox);
        return 0;
}

static int command_presets(Invocation *invocation, Error *error) {
        json_auto_t *presets = NULL, *table = json_array();
        int r = link_call(invocation->link, "preset.list", NULL, &presets, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(presets, false);
                return 0;
        }

        size_t i;
        json_t *preset;
        table_add(table, "NAME", "HOSTS", NULL);
        json_array_foreach(presets, i, preset) {
                scoped_free char *hosts = texts_join(json_object_get(preset, "hosts"), " ");
                table_add(table, text_of(preset, "name"), hosts, NULL);
        }
        table_print(table, "", true);
        return 0;
}

static const Option allow_options[] = {
        { "lan", 0, NULL, "Even if it has a private address." },
        { "method", 0, "M", "Only HTTP requests with this method. May be repeated." },
        { "path", 0, "GLOB", "Only HTTP requests for a path such as '/mine/*'. May be repeated." },
        { "always", 0, NULL, "For all your sandboxes, also future ones." },
        { 0 },
};

static const Option disallow_options[] = {
        { "always", 0, NULL, "Remove a rule that is for all your sandboxes." },
        { 0 },
};

/* clang-format off */
const Command network_commands[] = {
        { "allow", command_allow, "NAME RULE [--lan] [--method M]... [--path GLOB]... [--always]", 2, 2,
          COMMAND_NAMES_SANDBOX, { allow_options },
          "Let a sandbox reach a host.",
          "A RULE is host, host:port, '*.domain', address:port, or a preset such as @npm. No port means 80 and 443.\n"
          "host.sbx.internal:PORT is a service on this machine's loopback." },
        { "disallow", command_disallow, "NAME RULE [--always]", 2, 2, COMMAND_NAMES_SANDBOX, { disallow_options },
          "Remove a rule and cut its connections, or forget a denial." },
        { "presets", command_presets, "[--json]", 0, 0, 0, { json_options },
          "List the presets, such as @npm, with their hosts." },
        { 0 },
};
/* clang-format on */
