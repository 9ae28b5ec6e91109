#include "client/ui/actions.h"

#include <inttypes.h>

#include "client/lookup.h"
#include "client/power/power.h"
#include "client/print.h"
#include "client/ui/views.h"
#include "client/ui/work.h"
#include "proto/units.h"

#define BULLET "  - "

static void describe_root_disk(const json_t *sandbox, Page *page) {
        page_add(page, STYLE_PLAIN, BULLET,
                 "its root disk (%s): what was installed in it, and every file outside its home and shared folders",
                 size_format(json_get_uint(sandbox, "root_disk_bytes")).text);
}

static void describe_replacement(const Dashboard *dashboard, const json_t *sandbox, Page *page) {
        page_add(page, STYLE_BOLD, "",
                 "%s needs another image for its new choice of tools. That sets aside:", text_of(sandbox, "name"));
        describe_root_disk(sandbox, page);
        page_add(page, STYLE_PLAIN, "", "It comes back with the earlier choice, unless its image is removed first.");
}

static void start(Dashboard *dashboard, const char *name, bool replace_root);

static void replace(Dashboard *dashboard, const json_t *sandbox) {
        start(dashboard, text_of(sandbox, "name"), true);
}

static void started(Dashboard *dashboard, const json_t *params, json_t *sandbox, const Error *error) {
        static const Confirmation replacement = { "Replace the root disk?", "y:replace it and start|n:keep it",
                                                  describe_replacement, replace };
        const char *name = text_of(params, "sandbox");
        if (error)
                dashboard_say_error(dashboard, error);
        else if (!json_get_bool(sandbox, "image_outdated"))
                dashboard_say(dashboard, STYLE_GOOD, "%s is running.", name);
        else if (reader_shows(dashboard, READING_OUTPUT))
                confirm_open(dashboard, &replacement, json_incref(sandbox));
        else
                dashboard_say(dashboard, STYLE_WARNING, "%s needs a new root disk. Start it again to be asked.", name);
}

static void start(Dashboard *dashboard, const char *name, bool replace_root) {
        scoped_free char *title = xasprintf("Starting %s", name);
        if (job_start(dashboard, title, work_start, json_pack("{ss sb}", "sandbox", name, "replace_root", replace_root),
                      started))
                reader_open(dashboard, READING_OUTPUT);
}

void action_start(Dashboard *dashboard, const char *name) {
        start(dashboard, name, false);
}

static void returned(Dashboard *dashboard, const json_t *params, json_t *result, const Error *error) {
        const char *name = text_of(params, "sandbox");
        uint64_t status = json_get_uint(result, "status");
        if (error)
                dashboard_say_error(dashboard, error);
        else if (status == 0)
                dashboard_say(dashboard, STYLE_PLAIN, "Back from %s.", name);
        else
                dashboard_say(dashboard, STYLE_WARNING,
                              "The session ended with status %" PRIu64
                              ". `sbxctl show %s` lists it, and `sbxctl output` prints what it said.",
                              status, name);
}

void action_attach(Dashboard *dashboard, const char *name, bool shell) {
        scoped_free char *title = xasprintf("Attaching to %s", name);
        job_start_on_terminal(dashboard, title, work_attach, json_pack("{ss sb}", "sandbox", name, "shell", shell),
                              returned);
}

static void called(Dashboard *dashboard, const json_t *params, json_t *result, const Error *error) {
        if (error)
                dashboard_say_error(dashboard, error);
        else
                dashboard_say(dashboard, STYLE_PLAIN, "%s %s.", text_of(params, "outcome"),
                              text_of(json_object_get(params, "params"), "sandbox"));
}

static void call(Dashboard *dashboard, const json_t *sandbox, const char *method, const char *doing,
                 const char *outcome) {
        const char *name = text_of(sandbox, "name");
        scoped_free char *title = xasprintf("%s %s", doing, name);
        job_start(dashboard, title, work_call,
                  json_pack("{ss ss s{ss}}", "method", method, "outcome", outcome, "params", "sandbox", name), called);
}

void action_toggle_pause(Dashboard *dashboard, const json_t *sandbox) {
        if (is_paused(sandbox))
                call(dashboard, sandbox, "sandbox.resume", "Resuming", "Resumed");
        else
                call(dashboard, sandbox, "sandbox.pause", "Pausing", "Paused");
}

static void stop(Dashboard *dashboard, const json_t *sandbox) {
        call(dashboard, sandbox, "sandbox.stop", "Stopping", "Stopped");
}

static void describe_stop(const Dashboard *dashboard, const json_t *sandbox, Page *page) {
        size_t i;
        json_t *session;
        page_add(page, STYLE_BOLD, "", "Stopping %s keeps its disks, and ends:", text_of(sandbox, "name"));
        json_array_foreach(json_object_get(sandbox, "sessions"), i, session) {
                scoped_free char *command = session_command_text(session);
                if (is_running(session))
                        page_add(page, STYLE_PLAIN, BULLET, "session %s: %s", text_of(session, "id"), command);
        }
        if (json_get_uint(sandbox, "running_sessions") == 0)
                page_add(page, STYLE_PLAIN, BULLET, "whatever runs in it");
}

/* It asks even without a session, since the copy of the sandbox may be older than one. */
void action_stop(Dashboard *dashboard, const json_t *sandbox) {
        static const Confirmation stopping = { "Stop the sandbox?", "y:stop it|n:leave it", describe_stop, stop };
        if (streq(text_of(sandbox, "state"), "stopped"))
                dashboard_say(dashboard, STYLE_PLAIN, "%s is stopped already.", text_of(sandbox, "name"));
        else
                confirm_open(dashboard, &stopping, json_deep_copy(sandbox));
}

static void remove_sandbox(Dashboard *dashboard, const json_t *sandbox) {
        call(dashboard, sandbox, "sandbox.remove", "Removing", "Removed");
}

static void describe_removal(const Dashboard *dashboard, const json_t *sandbox, Page *page) {
        size_t i;
        json_t *item;
        page_add(page, STYLE_BOLD, "", "Removing %s deletes, for good:", text_of(sandbox, "name"));
        describe_root_disk(sandbox, page);
        page_add(page, STYLE_PLAIN, BULLET,
                 "its home disk (%s): all that is in the guest's home folder, such as logins and history",
                 size_format(json_get_uint(sandbox, "home_disk_bytes")).text);
        json_array_foreach(json_object_get(sandbox, "snapshots"), i, item)
                page_add(page, STYLE_PLAIN, BULLET, "its snapshot %s", text_of(item, "name"));
        page_add(page, STYLE_PLAIN, BULLET, "its settings, grants and rules, and the kept output of its sessions");
        json_array_foreach(json_object_get(sandbox, "secrets"), i, item)
                if (json_get_bool(item, "own"))
                        page_add(page, STYLE_PLAIN, BULLET, "its own value of the secret %s", text_of(item, "name"));
        json_array_foreach(json_object_get(sandbox, "copies"), i, item)
                page_add(page, STYLE_WARNING, BULLET, "its copy of %s, with any unapplied work: see `sbxctl diff`",
                         text_of(item, "path"));
        json_array_foreach(json_object_get(sandbox, "grants"), i, item) {
                if (i == 0)
                        page_add(page, STYLE_BOLD, "", "These folders of the host are kept:");
                page_add(page, STYLE_PLAIN, BULLET, "%s", text_of(item, "path"));
        }
}

void action_remove(Dashboard *dashboard, const json_t *sandbox) {
        static const Confirmation removal = { "Remove the sandbox?", "y:remove it|n:keep it", describe_removal,
                                              remove_sandbox };
        if (is_running(sandbox) || is_paused(sandbox))
                dashboard_say(dashboard, STYLE_WARNING, "%s is %s. Stop it first, with x.", text_of(sandbox, "name"),
                              text_of(sandbox, "state"));
        else
                confirm_open(dashboard, &removal, json_deep_copy(sandbox));
}

static void quit(Dashboard *dashboard, const json_t *subject) {
        dashboard->quitting = true;
}

static void describe_jobs(const Dashboard *dashboard, const json_t *subject, Page *page) {
        page_add(page, STYLE_BOLD, "", "Nobody will be told how these end:");
        for (size_t i = 0; i < N_ELEMENTS(dashboard->jobs); i++)
                if (dashboard->jobs[i].task)
                        page_add(page, STYLE_PLAIN, BULLET, "%s", dashboard->jobs[i].title);
}

void action_quit(Dashboard *dashboard) {
        static const Confirmation quitting = { "Quit?", "y:quit|n:stay", describe_jobs, quit };
        if (job_first(dashboard))
                confirm_open(dashboard, &quitting, NULL);
        else
                quit(dashboard, NULL);
}
