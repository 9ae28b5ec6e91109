/* Commands for a session that was started earlier. */
#include <strings.h>

#include "client/attach.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/settings.h"

#define GUEST_SIGNAL_MAX 64

static int choose(const Invocation *invocation, SessionChoice choice, char **id, Error *error) {
        return lookup_session(invocation->link, invocation->sandbox, invocation->operands[1], choice, id, error);
}

static int relay_chosen(const Invocation *invocation, SessionChoice choice, AttachMode mode, Error *error) {
        scoped_free char *id = NULL;
        bool goes_on = false;
        int r = choose(invocation, choice, &id, error);
        return r < 0 ? r : attach(invocation, invocation->sandbox, id, mode, &goes_on, error);
}

static int command_attach(Invocation *invocation, Error *error) {
        return relay_chosen(invocation, SESSION_TO_ATTACH, ATTACH_JOIN, error);
}

static int command_output(Invocation *invocation, Error *error) {
        AttachMode mode = option_given(invocation, "follow") ? ATTACH_FOLLOW : ATTACH_OUTPUT;
        return relay_chosen(invocation, SESSION_TO_COLLECT, mode, error);
}

static int command_wait(Invocation *invocation, Error *error) {
        scoped_free char *id = NULL;
        json_auto_t *session = NULL;
        int r = choose(invocation, SESSION_TO_COLLECT, &id, error);
        if (r < 0)
                return r;
        do
                r = link_call(invocation->link, "session.wait",
                              json_pack("{ss ss}", "sandbox", invocation->sandbox, "session", id), &session, error);
        while (r < 0 && link_recover(invocation->link, error));
        if (r < 0)
                return r;

        if (option_given(invocation, "json"))
                print_json(session, false);
        if (!json_is_integer(json_object_get(session, "status")))
                return error_set(error, ENOTCONN, NULL, "session %s was lost: %s stopped while it ran", id,
                                 invocation->sandbox);
        return (int)MIN(json_get_uint(session, "status"), UINT8_MAX);
}

/* The numbers are the guest's, which is Linux whatever this host is. */
static bool signal_parse(const char *text, unsigned *number) {
        static const char *const names[] = {
                [1] = "HUP",   [2] = "INT",   [3] = "QUIT",  [6] = "ABRT",   [9] = "KILL",
                [10] = "USR1", [12] = "USR2", [13] = "PIPE", [14] = "ALRM",  [15] = "TERM",
                [18] = "CONT", [19] = "STOP", [20] = "TSTP", [28] = "WINCH",
        };
        const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
        for (unsigned i = 0; i < N_ELEMENTS(names); i++)
                if (names[i] && strcasecmp(names[i], name) == 0) {
                        *number = i;
                        return true;
                }
        return number_parse(text, GUEST_SIGNAL_MAX, number);
}

static int command_kill(Invocation *invocation, Error *error) {
        const char *typed = option_value(invocation, "signal");
        unsigned number = 0;
        if (typed && !signal_parse(typed, &number))
                return error_usage(error, "Write it like INT or 9.", "--signal: '%s' is not a signal", typed);

        scoped_free char *id = NULL;
        int r = choose(invocation, SESSION_TO_KILL, &id, error);
        if (r < 0)
                return r;
        return link_call(invocation->link, "session.kill",
                         json_pack("{ss ss so*}", "sandbox", invocation->sandbox, "session", id, "signal",
                                   typed ? json_integer(number) : NULL),
                         NULL, error);
}

static const Option output_options[] = {
        { "follow", 'f', NULL, "Go on printing until the session ends." },
        { 0 },
};

static const Option kill_options[] = {
        { "signal", 's', "SIGNAL", "Send only this signal, such as INT or 9." },
        { 0 },
};

#define COLLECT_HELP "Without SESSION: the newest that runs or was started with -d, else the newest."

/* clang-format off */
const Command session_commands[] = {
        { "attach", command_attach, "NAME [SESSION]", 1, 2, COMMAND_NAMES_SANDBOX | COMMAND_GUEST_STATUS,
          { attach_options },
          "Return to a session.",
          "Without SESSION: the newest that runs, else the newest. Exits as `exec` does, or with 0 after a detach." },
        { "wait", command_wait, "NAME [SESSION]", 1, 2, COMMAND_NAMES_SANDBOX | COMMAND_GUEST_STATUS, { json_options },
          "Wait for a session to end, and exit with its status.",
          COLLECT_HELP },
        { "output", command_output, "NAME [SESSION] [--follow]", 1, 2, COMMAND_NAMES_SANDBOX, { output_options },
          "Print a session's kept output.",
          COLLECT_HELP },
        { "kill", command_kill, "NAME [SESSION]", 1, 2, COMMAND_NAMES_SANDBOX, { kill_options },
          "End a session and its children.",
          "Sends TERM, then KILL after a grace. Without SESSION: the only one that runs." },
        { 0 },
};
/* clang-format on */
