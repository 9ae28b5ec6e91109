/* Commands that give and take folders, and that answer a sandbox's requests for them. */
#include "client/command.h"
#include "client/describe.h"
#include "client/lookup.h"
#include "client/print.h"

static int command_grant(Invocation *invocation, Error *error) {
        scoped_free char *path = NULL;
        json_auto_t *grant = NULL;
        int r = lookup_path(invocation->operands[1], &path, error);
        if (r < 0)
                return r;
        json_t *params = json_pack("{ss ss sb sb}", "sandbox", invocation->sandbox, "path", path, "writable",
                                   option_given(invocation, "rw"), "force", option_given(invocation, "force"));
        r = link_call(invocation->link, "grant.add", params, &grant, error);
        if (r == 0)
                say("Granted %s to %s, %s.", text_of(grant, "path"), invocation->sandbox,
                    access_words(json_get_bool(grant, "writable")));
        return r;
}

static int command_revoke(Invocation *invocation, Error *error) {
        scoped_free char *path = NULL;
        json_auto_t *result = NULL;
        int r = lookup_path(invocation->operands[1], &path, error);
        if (r == 0)
                r = link_call(invocation->link, "grant.remove",
                              json_pack("{ss ss}", "sandbox", invocation->sandbox, "path", path), &result, error);
        if (r < 0)
                return r;
        say("Revoked %s from %s.", text_of(result, "path"), invocation->sandbox);
        if (*text_of(result, "still_through"))
                say("The sandbox still sees that folder, through its grant of %s.", text_of(result, "still_through"));
        return 0;
}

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

static void print_request(const json_t *request) {
        scoped_free char *summary = request_summary(request);
        const char *asked = text_of(request, "asked");
        print_line("%s  %s asks for the %s", text_of(request, "id"), text_of(request, "sandbox"), summary);
        if (*asked && !streq(asked, text_of(request, "target")))
                print_line("        The agent wrote the path as: \"%s\"", asked);
        if (*text_of(request, "reason"))
                print_line("        The agent says: \"%s\"", text_of(request, "reason"));
        if (*text_of(request, "problem"))
                print_line("        It cannot be approved: %s", text_of(request, "problem"));
        else if (json_get_bool(request, "needs_force"))
                print_line("        This folder may hold your keys, so approving it needs --force.");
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
        json_auto_t *grant = NULL;
        json_t *params = json_pack("{ss ss sb sb sb}", "id", invocation->operands[0], "decision", "allow", "read_only",
                                   option_given(invocation, "ro"), "keep", option_given(invocation, "keep"), "force",
                                   option_given(invocation, "force"));
        int r = link_call(invocation->link, "request.answer", params, &grant, error);
        if (r == 0)
                say("Approved %s, %s.", text_of(grant, "path"), access_words(json_get_bool(grant, "writable")));
        return r;
}

static int command_deny(Invocation *invocation, Error *error) {
        int r = link_call(invocation->link, "request.answer",
                          json_pack("{ss ss}", "id", invocation->operands[0], "decision", "deny"), NULL, error);
        if (r == 0)
                say("Denied request %s.", invocation->operands[0]);
        return r;
}

static const Option grant_options[] = {
        { "rw", 0, NULL, "Let the sandbox change the folder." },
        { "force", 0, NULL, "Share it even if it holds keys, such as a home folder." },
        { 0 },
};

static const Option requests_options[] = {
        { "wait", 0, NULL, "Wait until there is one." },
        { 0 },
};

static const Option approve_options[] = {
        { "ro", 0, NULL, "Read-only, even if it asked to write." },
        { "keep", 0, NULL, "For every session, until it is revoked." },
        { "force", 0, NULL, "Even if the folder holds keys, such as a home folder." },
        { 0 },
};

/* clang-format off */
const Command folder_commands[] = {
        { "grant", command_grant, "NAME PATH [--rw] [--force]", 2, 2, COMMAND_NAMES_SANDBOX, { grant_options },
          "Share a folder with a sandbox, read-only by default.",
          "The folder appears at the same path in every session, with no restart, until it is revoked." },
        { "revoke", command_revoke, "NAME PATH", 2, 2, COMMAND_NAMES_SANDBOX, { 0 },
          "Take a folder away, even if files in it are open." },
        { "requests", command_requests, "[NAME] [--wait] [--json]", 0, 1, COMMAND_NAMES_SANDBOX,
          { requests_options, json_options },
          "List the requests that wait for your answer." },
        { "approve", command_approve, "ID [--ro] [--keep] [--force]", 1, 1, 0, { approve_options },
          "Grant a request.",
          "Without --keep, the folder appears in the session that asked, and goes when that session ends." },
        { "deny", command_deny, "ID", 1, 1, 0, { 0 },
          "Refuse a request." },
        { 0 },
};
/* clang-format on */
