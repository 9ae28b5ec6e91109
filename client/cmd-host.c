/* Commands about the host as a whole: its health and its version. */
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "client/command.h"
#include "client/notify/notify.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/units.h"

static int greet(Link *link, json_t **greeting, Error *error) {
        return link_call(link, "hello",
                         json_pack("{si ss}", "version", PROTOCOL_VERSION, "client", "sbxctl " SBX_VERSION), greeting,
                         error);
}

static char *admission_hint(void) {
        const struct passwd *user = getpwuid(geteuid());
        const struct group *group = getgrnam("sbx");
        if (!group)
                return xstrdup("There is no group sbx, so only root is admitted. Run `sudo ./quickstart`, or make the "
                               "group, join it and restart sbxd.");
        for (char **member = group->gr_mem; user && *member; member++)
                if (streq(*member, user->pw_name))
                        return xstrdup("You are in the group sbx, but this login may be older than that. Log in again, "
                                       "or run `newgrp sbx`.");
        return xasprintf("Join the group sbx with `sudo usermod -aG sbx %s`, then log in again.",
                         user ? user->pw_name : "USER");
}

static void add_check(json_t *checks, const char *name, const char *status, const char *detail, const char *hint) {
        json_array_append_new(
                checks, json_pack("{ss ss ss ss}", "name", name, "status", status, "detail", detail, "hint", hint));
}

static bool check_daemon(Link *link, json_t *checks) {
        json_auto_t *greeting = NULL;
        Error error;
        if (greet(link, &greeting, &error) < 0) {
                scoped_free char *hint = remote_host()          ? xstrdup(error.hint)
                                         : error.code == EACCES ? admission_hint()
                                         : error.code == ENOTCONN
                                                 ? xstrdup("Start sbxd with `sudo service sbxd start` or "
                                                           "`sudo ./quickstart`. If it listens elsewhere, name its "
                                                           "socket with --socket or SBX_SOCKET.")
                                                 : xstrdup(error.hint);
                add_check(checks, "sbxd", "failed", error.message, hint);
                return false;
        }

        const char *version = text_of(greeting, "daemon_version");
        bool same = streq(version, SBX_VERSION);
        scoped_free char *detail = xasprintf("version %s answers at %s", version, link->socket);
        add_check(checks, "sbxd", same ? "ok" : "warning", detail,
                  same ? "" : "sbxctl is version " SBX_VERSION ". After an upgrade, restart sbxd.");
        return true;
}

static void print_checks(const json_t *checks) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *check;
        json_array_foreach(checks, i, check) {
                table_add(table, text_of(check, "status"), text_of(check, "name"), text_of(check, "detail"), NULL);
                if (*text_of(check, "hint"))
                        table_add(table, "", "", text_of(check, "hint"), NULL);
        }
        table_print(table, "", false);
}

static int command_doctor(Invocation *invocation, Error *error) {
        json_auto_t *checks = json_array(), *report = NULL;
        bool desktop = option_given(invocation, "notify");
        if (desktop && invocation->n_operands > 0)
                return error_usage(error, NULL, "--notify takes no host");

        bool reached = check_daemon(invocation->link, checks);
        if (desktop) {
                report = notify_check(invocation->link->socket);
                json_array_extend(checks, report);
        } else if (reached) {
                json_t *params = json_pack("{ss*}", "host", invocation->operands[0]);
                if (link_call(invocation->link, "daemon.doctor", params, &report, error) < 0)
                        add_check(checks, "host", "failed", error->message, error->hint);
                json_array_extend(checks, json_object_get(report, "checks"));
        }

        json_auto_t *whole = json_pack("{sO}", "checks", checks);
        if (option_given(invocation, "json"))
                print_json(whole, false);
        else
                print_checks(checks);

        size_t i;
        json_t *check;
        json_array_foreach(checks, i, check)
                if (streq(text_of(check, "status"), "failed"))
                        return EXIT_FAILURE;
        return 0;
}

static int command_reload(Invocation *invocation, Error *error) {
        json_auto_t *result = NULL;
        int r = link_call(invocation->link, "daemon.reload", NULL, &result, error);
        if (r < 0)
                return r;
        scoped_free char *waiting = texts_join(json_object_get(result, "needs_restart"), ", ");
        say("sbxd has read its settings again.");
        if (*waiting)
                say("These take effect only when sbxd restarts: %s.", waiting);
        return 0;
}

static int command_version(Invocation *invocation, Error *error) {
        json_auto_t *greeting = NULL;
        bool reached = greet(invocation->link, &greeting, error) == 0;
        if (option_given(invocation, "json")) {
                json_auto_t *versions =
                        json_pack("{ss ss? si}", "sbxctl", SBX_VERSION, "sbxd",
                                  json_get_string(greeting, "daemon_version"), "protocol", PROTOCOL_VERSION);
                print_json(versions, false);
                return 0;
        }
        print_line("sbxctl %s", SBX_VERSION);
        if (reached)
                print_line("sbxd %s", text_of(greeting, "daemon_version"));
        else
                say("The version of sbxd is not known: %s", error->message);
        return 0;
}

static const Option doctor_options[] = {
        { "notify", 0, NULL, "Check desktop prompts instead, by sending one." },
        { 0 },
};

/* clang-format off */
const Command host_commands[] = {
        { "doctor", command_doctor, "[HOST[:PORT] | --notify] [--json]", 0, 1, 0, { doctor_options, json_options },
          "Check that this host can run sandboxes, and say what to fix.",
          "With HOST it tries the way there instead, and names the hop that fails. Exits with 1 if a check failed." },
        { "reload", command_reload, "", 0, 0, 0, { 0 },
          "Have sbxd read its settings again. Only root may." },
        { "version", command_version, "[--json]", 0, 0, 0, { json_options },
          "Show the versions of sbxctl and sbxd." },
        { 0 },
};
/* clang-format on */
