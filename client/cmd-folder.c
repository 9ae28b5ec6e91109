/* Commands that give and take folders. */
#include "client/command.h"
#include "client/lookup.h"
#include "client/print.h"

static int command_grant(Invocation *invocation, Error *error) {
        scoped_free char *path = NULL;
        json_auto_t *grant = NULL;
        int r = far_path(SIDE_SERVER, invocation->operands[1], &path, error);
        if (r < 0)
                return r;
        json_t *params = json_pack("{ss ss sb sb}", "sandbox", invocation->sandbox, "path", path, "writable",
                                   option_given(invocation, "rw"), "force", option_given(invocation, "force"));
        r = link_call(invocation->link, "grant.add", params, &grant, error);
        if (r == 0)
                say("Granted %s to %s, %s.", text_of(grant, "path"), invocation->sandbox,
                    access_words(json_get_bool(grant, "writable")));
        else
                far_explain_missing(error);
        return r;
}

static int command_revoke(Invocation *invocation, Error *error) {
        scoped_free char *path = NULL;
        json_auto_t *result = NULL;
        int r = far_path(SIDE_SERVER, invocation->operands[1], &path, error);
        if (r == 0)
                r = link_call(invocation->link, "grant.remove",
                              json_pack("{ss ss}", "sandbox", invocation->sandbox, "path", path), &result, error);
        if (r < 0)
                return r;
        say("Revoked %s from %s.", text_of(result, "path"), invocation->sandbox);
        if (*text_of(result, "still_through"))
                say("The sandbox still sees it, through its grant of %s.", text_of(result, "still_through"));
        return 0;
}

static const Option grant_options[] = {
        { "rw", 0, NULL, "Let the sandbox change the folder." },
        { "force", 0, NULL, "Share it even if it holds keys, such as a home folder." },
        { 0 },
};

/* clang-format off */
const Command folder_commands[] = {
        { "grant", command_grant, "NAME PATH [--rw] [--force]", 2, 2, COMMAND_NAMES_SANDBOX, { grant_options },
          "Share a folder or a file with a sandbox, read-only by default.",
          "It appears at the same path in every session, with no restart, until it is revoked.\n"
          "That also holds for a file that is hidden in one of the sandbox's folders." },
        { "revoke", command_revoke, "NAME PATH", 2, 2, COMMAND_NAMES_SANDBOX, { 0 },
          "Take a folder or a file away, even if it is in use." },
        { 0 },
};
/* clang-format on */
