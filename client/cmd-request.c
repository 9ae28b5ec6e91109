/* Commands that list and answer what sandboxes ask for. */
#include "client/command.h"
#include "client/describe.h"
#include "client/print.h"

static int list_requests(const Invocation *invocation, json_t **requests, Error *error) {
        return link_call(invocation->link, "request.list", json_pack("{ss*}", "sandbox", invocation->sandbox), requests,
                         error);
}

static int wait_for_requests(const Invocation *invocation, json_t **requests, Error *error) {
        int r = link_call(
                invocation->link, "events.subscribe",
                json_pack("{s[ss] ss*}", "types", "request.opened", "sandbox.removed", "sandbox", invocation->sandbox),
                NULL, error);
        while (r == 0) {
                json_auto_t *waiting = NULL;
                r = list_requests(invocation, &waiting, error);
                if (json_array_size(waiting) > 0) {
                        *requests = ptr_move(&waiting);
                        break;
                }
                if (r == 0)
                        r = link_wait_event(invocation->link, error);
        }
        return r;
}

static void print_chain(const json_t *request) {
        const json_t *chain = json_object_get(request, "chain");
        print_line("        %s", text_of(request, "summary"));
        for (size_t i = 0; i < json_array_size(chain); i++)
                print_line("        | %s", text_of(json_array_get(chain, i), "text"));
}

static void print_request(const json_t *request) {
        scoped_free char *summary = request_summary(request);
        const char *asked = text_of(request, "asked");
        print_line("%s  %s asks for the %s", text_of(request, "id"), text_of(request, "sandbox"), summary);
        if (*asked && !request_is_tool(request) && !streq(asked, text_of(request, "target")))
                print_line("        The agent wrote the path as: \"%s\"", asked);
        if (request_is_monitor(request))
                print_chain(request);
        if (*text_of(request, "arguments"))
                print_line("        The agent's arguments: %s", text_of(request, "arguments"));
        json_auto_t *change = request_change_lines(request);
        for (size_t i = 0; i < json_array_size(change); i++)
                print_line("        | %s", json_string_value(json_array_get(change, i)));
        if (*text_of(request, "reason"))
                print_line("        The agent says: \"%s\"", text_of(request, "reason"));
        if (*text_of(request, "problem"))
                print_line("        It cannot be approved: %s", text_of(request, "problem"));
        else if (json_get_bool(request, "needs_force"))
                print_line("        This %s may hold your keys, so approving it needs --force.", request_noun(request));
        else if (json_get_bool(request, "needs_lan"))
                print_line("        That address is on your own network or machine, so approving it needs --lan.");
}

static int command_requests(Invocation *invocation, Error *error) {
        json_auto_t *requests = NULL;
        bool wait = option_given(invocation, "wait");
        int r;
        do
                r = (wait ? wait_for_requests : list_requests)(invocation, &requests, error);
        while (r < 0 && wait && link_recover(invocation->link, error));
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(requests, false);
                return 0;
        }

        size_t i;
        json_t *request;
        json_array_foreach(requests, i, request)
                print_request(request);
        say("%s", i > 0 ? "Answer with `sbxctl approve ID` or `sbxctl deny ID`." : "No request is waiting.");
        return 0;
}

static int command_approve(Invocation *invocation, Error *error) {
        static const char *const flags[][2] = { { "ro", "read_only" },
                                                { "keep", "keep" },
                                                { "always", "always" },
                                                { "lan", "lan" },
                                                { "force", "force" } };
        json_auto_t *result = NULL;
        json_t *params = json_pack("{ss ss}", "id", invocation->operands[0], "decision", "allow");
        for (size_t i = 0; i < N_ELEMENTS(flags); i++)
                if (option_given(invocation, flags[i][0]))
                        json_object_set_new(params, flags[i][1], json_true());

        int r = link_call(invocation->link, "request.answer", params, &result, error);
        if (r < 0)
                return r;
        if (*text_of(result, "rule"))
                say("Approved %s, %s.", text_of(result, "rule"), scope_words(text_of(result, "scope")));
        else if (*text_of(result, "monitor"))
                say("Approved %s, %s. The rule '%s' counts from zero.", text_of(result, "target"),
                    scope_words(text_of(result, "scope")), text_of(result, "monitor"));
        else if (*text_of(result, "changed"))
                say("Approved the change of %s.", text_of(result, "changed"));
        else if (*text_of(result, "tool"))
                say("Approved %s/%s, %s.", text_of(result, "server"), text_of(result, "tool"),
                    scope_words(text_of(result, "scope")));
        else
                say("Approved %s, %s.", text_of(result, "path"), access_words(json_get_bool(result, "writable")));
        return 0;
}

static int command_deny(Invocation *invocation, Error *error) {
        int r = link_call(invocation->link, "request.answer",
                          json_pack("{ss ss}", "id", invocation->operands[0], "decision", "deny"), NULL, error);
        if (r == 0)
                say("Denied request %s.", invocation->operands[0]);
        return r;
}

static const Option requests_options[] = {
        { "wait", 0, NULL, "Wait until there is one." },
        { 0 },
};

static const Option approve_options[] = {
        { "ro", 0, NULL, "A folder: read-only, even if it asked to write." },
        { "keep", 0, NULL, "For every session of this sandbox, until you take it away." },
        { "always", 0, NULL, "A host or a tool: for all your sandboxes." },
        { "lan", 0, NULL, "A host: even if it has a private address." },
        { "force", 0, NULL, "A folder: even if it holds keys, such as a home folder." },
        { 0 },
};

/* clang-format off */
const Command request_commands[] = {
        { "requests", command_requests, "[NAME] [--wait] [--json]", 0, 1, COMMAND_NAMES_SANDBOX,
          { requests_options, json_options },
          "List the requests that wait for your answer." },
        { "approve", command_approve, "ID [--ro] [--keep] [--always] [--lan] [--force]", 1, 1, 0, { approve_options },
          "Grant a request.",
          "Without --keep or --always, a waiting connection or tool call is let through once. A folder, or a host\n"
          "that was asked for ahead of time, is granted until the session that asked ends." },
        { "deny", command_deny, "ID", 1, 1, 0, { 0 },
          "Refuse a request.",
          "A host is not asked about again, until `sbxctl allow` or `sbxctl disallow` names it." },
        { 0 },
};
/* clang-format on */
