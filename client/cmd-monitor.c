/* The command that shows the monitor's rules, and sets what they do. */
#include <inttypes.h>
#include <string.h>

#include "client/command.h"
#include "client/lookup.h"
#include "client/print.h"
#include "proto/units.h"

static void print_trigger(const json_t *trigger) {
        uint64_t total = json_get_uint(trigger, "total");
        if (!total)
                print_line("    %s", text_of(trigger, "text"));
        else if (streq(text_of(trigger, "event"), "upload"))
                print_line("    %s (so far %s)", text_of(trigger, "text"), size_format(total).text);
        else
                print_line("    %s (so far %" PRIu64 ")", text_of(trigger, "text"), total);
}

static void print_rule(const json_t *rule) {
        size_t i;
        json_t *item;
        scoped_free char *floor = streq(text_of(rule, "floor"), "log")
                                          ? xstrdup("")
                                          : xasprintf(" (the administrator wants at least %s)", text_of(rule, "floor"));
        print_line("%s: %s%s%s", text_of(rule, "name"), text_of(rule, "action"), floor,
                   json_get_bool(rule, "alert") ? "; its alert stands" : "");
        json_array_foreach(json_object_get(rule, "when"), i, item)
                print_trigger(item);
        json_array_foreach(json_object_get(rule, "passes"), i, item)
                print_line("    lets %s pass%s%s", text_of(item, "target"), *text_of(item, "until") ? " until " : "",
                           text_of(item, "until"));
}

static void print_monitor(const json_t *monitor, const char *sandbox) {
        size_t i;
        json_t *rule;
        json_array_foreach(json_object_get(monitor, "rules"), i, rule)
                print_rule(rule);
        if (!sandbox)
                return;
        scoped_free char *remotes = texts_join(json_object_get(monitor, "remotes"), " ");
        print_line("The workspace's own remotes: %s", *remotes ? remotes : "-");
        print_line("Last read of private data: %s", text_or_dash(monitor, "private_read"));
        print_line("Last outside content: %s", text_or_dash(monitor, "outside_content"));
        if (json_get_bool(monitor, "needs_restart"))
                say("%s was started before the upgrade. The monitor sees its network after `sbxctl restart %s`.",
                    sandbox, sandbox);
}

static int change_read(const Invocation *invocation, json_t *params, Error *error) {
        json_auto_t *actions = json_object();
        for (size_t i = 0; i < invocation->n_operands; i++) {
                const char *word = invocation->operands[i], *equals = strchr(word, '=');
                if (!equals && i == 0)
                        continue;
                scoped_free char *rule = equals ? must(strndup(word, (size_t)(equals - word))) : NULL;
                if (!equals || json_object_set_new(actions, rule, json_string(equals + 1)) < 0)
                        return error_usage(error, "Write it like upload=deny.", "'%s' is not RULE=ACTION", word);
        }
        if (json_object_size(actions) > 0)
                json_object_set(params, "actions", actions);
        if (option_given(invocation, "remote") && option_given(invocation, "no-remote"))
                return error_usage(error, NULL, "--remote and --no-remote contradict each other");
        if (option_given(invocation, "remote") || option_given(invocation, "no-remote"))
                json_object_set_new(params, "remotes", option_values(invocation, "remote"));
        if (option_given(invocation, "reset"))
                json_object_set_new(params, "reset", json_true());
        return 0;
}

static int command_monitor(Invocation *invocation, Error *error) {
        json_auto_t *params = json_object(), *monitor = NULL;
        int r = change_read(invocation, params, error);
        if (r == 0 && invocation->n_operands > 0 && !strchr(invocation->operands[0], '='))
                r = lookup_sandbox_name(invocation->link, invocation->operands[0], &invocation->sandbox, error);
        if (r < 0)
                return r;

        bool changes = json_object_size(params) > 0, always = option_given(invocation, "always");
        if (always ? invocation->sandbox != NULL : changes && !invocation->sandbox)
                return error_usage(error, NULL, "either name a sandbox, or give --always for all of yours");
        if (invocation->sandbox)
                json_object_set_new(params, "sandbox", json_string(invocation->sandbox));
        r = link_call(invocation->link, changes ? "monitor.set" : "monitor.show", json_incref(params), &monitor, error);
        if (r == 0 && option_given(invocation, "json"))
                print_json(monitor, false);
        else if (r == 0)
                print_monitor(monitor, invocation->sandbox);
        return r;
}

static const Option monitor_options[] = {
        { "always", 0, NULL, "For all your sandboxes, also future ones." },
        { "remote", 0, "HOST[:PORT]", "The workspace's own remote, in place of those noted. May be repeated." },
        { "no-remote", 0, NULL, "The workspace has no remote of its own." },
        { "reset", 0, NULL, "End the sandbox's counts, alerts and approvals." },
        { 0 },
};

/* clang-format off */
const Command monitor_commands[] = {
        { "monitor", command_monitor, "[NAME] [RULE=ACTION]... [--always] [--remote HOST]... [--reset] [--json]", 0,
          SIZE_MAX, 0, { monitor_options, json_options },
          "Show the monitor's rules and counts, or set what a rule does.",
          "An ACTION is log, ask, deny, or default. A sandbox's own choice comes before the one for all of yours." },
        { 0 },
};
/* clang-format on */
