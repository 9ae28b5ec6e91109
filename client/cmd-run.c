/* Commands that start a session. */
#include <string.h>
#include <unistd.h>

#include "client/attach.h"
#include "client/choice.h"
#include "client/copy/copy.h"
#include "client/describe.h"
#include "client/hidden-files.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/personal/personal.h"
#include "client/print.h"
#include "client/settings.h"
#include "client/terminal.h"
#include "client/worktree.h"
#include "proto/units.h"

static bool wants_terminal(const Invocation *invocation) {
        if (option_given(invocation, "tty") || option_given(invocation, "no-tty"))
                return option_given(invocation, "tty");
        /* A shell or an agent with no input would end at once. */
        if (option_given(invocation, "detach"))
                return !invocation->words;
        return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
}

/* These two are all of the host's environment that a session gets. */
static void describe_terminal(json_t *params) {
        static const char *const variables[] = { "TERM", "COLORTERM" };
        for (size_t i = 0; i < N_ELEMENTS(variables); i++) {
                const char *value = getenv(variables[i]);
                if (value && *value && text_is_utf8(value))
                        json_object_set_new(json_object_get(params, "env"), variables[i], json_string(value));
        }
        TerminalSize size = terminal_size();
        json_object_update_new(params, json_pack("{sb si si}", "tty", true, "rows", size.rows, "cols", size.cols));
}

/* The parameters of session.start that run and exec share. */
static int session_parse(const Invocation *invocation, json_t *params, Error *error) {
        const char *timeout = option_value(invocation, "timeout");
        uint64_t ms;
        if (option_given(invocation, "tty") && option_given(invocation, "no-tty"))
                return error_usage(error, NULL, "--tty and --no-tty contradict each other");
        if (timeout && duration_parse(timeout, &ms, error) < 0)
                return error_usage(error, error->hint, "--timeout: %s", error->message);

        json_object_update_new(params, json_pack("{s{} sb sb ss*}", "env", "root", option_given(invocation, "root"),
                                                 "detach", option_given(invocation, "detach"), "timeout", timeout));
        if (wants_terminal(invocation))
                describe_terminal(params);
        if (invocation->words)
                json_object_set_new(params, "command", json_array());
        for (char **word = invocation->words; word && *word; word++)
                json_array_append_new(json_object_get(params, "command"), json_string(*word));
        return 0;
}

/* Sets *goes_on if the session was left running. */
static int session_run(const Invocation *invocation, const json_t *sandbox, json_t *params, bool *goes_on,
                       Error *error) {
        const char *name = text_of(sandbox, "name");
        json_auto_t *session = NULL;
        json_object_set_new(params, "sandbox", json_string(name));
        int r = link_call_slow(invocation->link, "session.start", json_incref(params), &session, error);
        if (r < 0)
                return r;
        if (!is_running(sandbox))
                say_if_emulated(session);
        if (streq(invocation->command->name, "run"))
                hidden_files_mention(invocation->link, sandbox);

        if (option_given(invocation, "detach")) {
                print_line("%s", text_of(session, "id"));
                *goes_on = true;
                return 0;
        }
        return attach(invocation, name, text_of(session, "id"), ATTACH_OWN, goes_on, error);
}

static int command_exec(Invocation *invocation, Error *error) {
        json_auto_t *sandbox = NULL, *params = json_pack("{ss*}", "join", option_value(invocation, "session"));
        int r = session_parse(invocation, params, error);
        for (const GivenOption *given = invocation->options; given->name && r == 0; given++)
                if (streq(given->name, "env"))
                        r = settings_add_env(params, given->value, error);
        if (r == 0 && option_given(invocation, "cwd")) {
                scoped_free char *cwd = NULL;
                r = lookup_path(option_value(invocation, "cwd"), &cwd, error);
                json_object_set_new(params, "cwd", json_string(cwd));
        }
        if (r == 0)
                r = lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, error);

        bool goes_on = false;
        return r < 0 ? r : session_run(invocation, sandbox, params, &goes_on, error);
}

static bool session_is_wanted(const json_t *session, const json_t *params) {
        scoped_free char *command = session_command_text(session), *wanted = session_command_text(params);
        const char *agent = json_get_string(params, "agent");
        if (!is_running(session) || !json_get_bool(session, "tty") ||
            json_get_bool(session, "root") != json_get_bool(params, "root"))
                return false;
        if (agent)
                return streq(agent, json_get_string(session, "agent")) && !json_object_get(params, "command");
        return !json_object_get(params, "command") || streq(command, wanted);
}

/* The id of a running session that the user would rather return to than start the same again, or NULL. */
static const char *offer_reattach(const json_t *sandbox, const json_t *params) {
        if (!json_get_bool(params, "tty") || json_get_bool(params, "detach") || !user_is_present())
                return NULL;

        const json_t *sessions = json_object_get(sandbox, "sessions");
        for (size_t i = json_array_size(sessions); i-- > 0;) {
                const json_t *session = json_array_get(sessions, i);
                if (!session_is_wanted(session, params))
                        continue;
                const char *agent = json_get_string(session, "agent");
                scoped_free char *command = agent ? xstrdup(agent) : session_command_text(session);
                const char *id = text_of(session, "id");
                return ask(true, "Session %s (%s) is still running. Attach to it?", id, command) ? id : NULL;
        }
        return NULL;
}

static void remove_temporary(const Invocation *invocation, const char *name) {
        /* sbxd may have restarted since the first connection was made. */
        scoped(link_free) Link *link = link_new(invocation->socket);
        Error error;
        copies_offer_last_apply(link, name);
        int r = link_call(link, "sandbox.remove", json_pack("{ss sb}", "sandbox", name, "force", true), NULL, &error);
        if (r < 0 && r != -ENOENT) {
                error_prefix(&error, "cannot remove %s", name);
                say_error(&error);
        }
}

/* Gives the sandbox the image that it has chosen, and the user's own set-up. May replace choice->sandbox. */
static int furnish(Link *link, Choice *choice, Error *error) {
        if (json_get_bool(choice->sandbox, "image_outdated")) {
                json_t *renewed = NULL;
                int r = image_settle(link, choice->sandbox, error);
                if (r < 0 || (r = lookup_sandbox(link, text_of(choice->sandbox, "name"), &renewed, error)) < 0)
                        return r;
                json_decref(choice->sandbox);
                choice->sandbox = renewed;
        }
        image_mention_age(choice->sandbox);
        int r = copies_send(link, choice->sandbox, true, error);
        return r < 0 ? r : personal_prepare(link, choice->sandbox, choice->agent, choice->catalogue, error);
}

static int run_in(const Invocation *invocation, Choice *choice, json_t *params, bool *goes_on, Error *error) {
        const json_t *sandbox = choice->sandbox;
        int r = worktree_offer(invocation->link, sandbox, !is_running(sandbox), error);
        if (r < 0)
                return r;

        json_object_update_new(params, json_pack("{ss* ss*}", "agent", choice->agent, "cwd", choice->subfolder));
        const char *earlier = offer_reattach(sandbox, params);
        if (earlier) {
                image_mention_change(sandbox);
                return attach(invocation, text_of(sandbox, "name"), earlier, ATTACH_JOIN, goes_on, error);
        }

        r = furnish(invocation->link, choice, error);
        return r < 0 ? r : session_run(invocation, choice->sandbox, params, goes_on, error);
}

static int command_run(Invocation *invocation, Error *error) {
        json_auto_t *params = json_object();
        scoped(choice_free) Choice *choice = NULL;
        int r = session_parse(invocation, params, error);
        if (r < 0 || (r = choice_make(invocation, &choice, error)) < 0)
                return r;

        bool goes_on = false;
        r = run_in(invocation, choice, params, &goes_on, error);
        if (option_given(invocation, "rm") && !goes_on)
                remove_temporary(invocation, text_of(choice->sandbox, "name"));
        else if (option_given(invocation, "rm") && json_array_size(json_object_get(choice->sandbox, "copies")) > 0)
                say("The sandbox stays until `sbxctl rm %s`, since it holds a private copy.",
                    text_of(choice->sandbox, "name"));
        return r;
}

static const Option run_options[] = {
        { "name", 'n', "NAME", "Use or make this sandbox, instead of this folder's." },
        { "rm", 0, NULL, "Make a new sandbox, and remove it when the command ends." },
        { "no-proposal", 0, NULL, "Propose nothing for a new sandbox, and leave --ask off." },
        { 0 },
};

static const Option session_options[] = {
        { "detach", 'd', NULL, "Print the session's id and return at once." },
        { "tty", 't', NULL, "Give the command a terminal. Default: if sbxctl has one for input and output." },
        { "no-tty", 'T', NULL, "Give the command pipes." },
        { "root", 0, NULL, "Run as the guest's root." },
        { "timeout", 0, "TIME", "End the command and its children after a time such as 30m, with status 124." },
        { 0 },
};

static const Option exec_options[] = {
        { "session", 0, "ID", "See the folders that were approved for this running session." },
        { "env", 'e', "K=V", "Set a variable for this command. May be repeated." },
        { "cwd", 0, "DIR", "Start in this folder of the guest." },
        { 0 },
};

#define STATUS_HELP                                                                                         \
        "At a terminal, Ctrl-] opens a menu to answer requests or detach.\n\n"                              \
        "Exits with the command's status: 128+N for a signal, 127 for not found, 126 for not executable,\n" \
        "124 for a time-out, and 125 if the sandbox or the link to it failed."

/* clang-format off */
const Command run_commands[] = {
        { "run", command_run, "[AGENT] [-n NAME] [--rm] [-d] [SETTINGS] [-- COMMAND...]", 0, 1,
          COMMAND_TAKES_WORDS | COMMAND_GUEST_STATUS,
          { run_options, session_options, setting_options, setting_removal_options, creation_options, attach_options },
          "Start an agent, open a shell or run a command in this folder's sandbox.",
          "Makes the sandbox if there is none, starts it if it is stopped, and applies the settings given.\n"
          "With an AGENT, the words after -- are further arguments for it. `sbxctl agents` lists the agents.\n"
          STATUS_HELP },
        { "exec", command_exec, "NAME [-d] [-t] [--root] [--session ID] [--timeout TIME] [-- COMMAND...]", 1, 1,
          COMMAND_NAMES_SANDBOX | COMMAND_TAKES_WORDS | COMMAND_GUEST_STATUS,
          { session_options, exec_options, attach_options },
          "Run a command in a sandbox.",
          "Starts the sandbox if it is stopped. Without a command it opens a login shell.\n" STATUS_HELP },
        { 0 },
};
/* clang-format on */
