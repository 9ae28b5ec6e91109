/* What the removal of a sandbox would lose in its copies. Only the guest knows, so a warning is its word. */
#include <signal.h>
#include <string.h>

#include "client/copy/apply.h"
#include "client/copy/copy.h"
#include "client/copy/fetch.h"
#include "client/lookup.h"
#include "client/print.h"
#include "proto/limits.h"

/* A guest must not be able to put off `rm -f` for long. */
#define FORCED_CHECK_SECONDS (LIMIT_COPY_CHECK_SECONDS / 3)

static int count_unapplied(const Copy *copy, unsigned long *files, unsigned long *commits, Error *error) {
        scoped(guest_script_free) GuestScript *script = NULL;
        scoped_free char *untrusted = NULL;
        int r = copy_act(copy, "unapplied", NULL, LIMIT_COPY_CHECK_SECONDS, &script, error);
        if (r < 0 || (r = guest_script_finish(script, &untrusted, error)) < 0)
                return r;

        char *middle, *end;
        *files = strtoul(untrusted, &middle, 10);
        *commits = strtoul(middle, &end, 10);
        return end > middle && streq(end, "\n") ? 0
                                                : error_set(error, EBADMSG, NULL, "the guest's answer is malformed");
}

/* Once `obstacle` is set, the guest is not asked again, so that a stuck one is waited for only once. */
static bool warn_of_one(const Copy *copy, Error *obstacle) {
        unsigned long files = 0, commits = 0;
        if (obstacle->code || count_unapplied(copy, &files, &commits, obstacle) < 0) {
                say("Warning: the copy of %s may hold unapplied work. It was not checked: %s.", copy->path,
                    obstacle->message);
                return true;
        }
        if (files > 0 || commits > 0)
                say("Warning: the copy of %s holds unapplied work: %lu changed file%s and %lu commit%s.", copy->path,
                    files, files == 1 ? "" : "s", commits, commits == 1 ? "" : "s");
        return files > 0 || commits > 0;
}

static json_t *sent_copies(const json_t *sandbox) {
        json_t *sent = json_array(), *record;
        size_t i;
        json_array_foreach(json_object_get(sandbox, "copies"), i, record)
                if (json_get_bool(record, "sent"))
                        json_array_append(sent, record);
        return sent;
}

static bool warn_within(Link *link, const json_t *sandbox, bool may_start, unsigned seconds) {
        json_auto_t *sent = sent_copies(sandbox);
        const char *name = text_of(sandbox, "name");
        bool starts = may_start && json_array_size(sent) > 0 && streq(text_of(sandbox, "state"), "stopped"),
             any = false;
        Error obstacle = { 0 };
        if (starts) {
                say("Starting %s for a moment, to look for unapplied work.", name);
                link_call_slow(link, "sandbox.start", json_pack("{ss}", "sandbox", name), NULL, &obstacle);
        } else if (!is_running(sandbox) || *text_of(sandbox, "problem")) {
                error_format(&obstacle, ENOTCONN, NULL, "the sandbox is not running, or does not answer");
        }

        scoped(link_free) Link *hurried = link_new(link->socket);
        hurried->deadline = now_monotonic_ms() + UINT64_C(1000) * seconds;
        for (size_t i = 0; i < json_array_size(sent); i++) {
                scoped_copy copy = copy_of(hurried, sandbox, json_array_get(sent, i));
                any |= warn_of_one(&copy, &obstacle);
        }
        if (starts)
                link_call(link, "sandbox.stop", json_pack("{ss}", "sandbox", name), NULL, &(Error){ 0 });
        return any;
}

bool copies_warn_unapplied(Link *link, const json_t *sandbox, bool may_start) {
        return warn_within(link, sandbox, may_start, may_start ? LIMIT_COPY_CHECK_SECONDS : FORCED_CHECK_SECONDS);
}

/* They were passed on to the command, which has ended. */
static void take_signals_back(void) {
        static const int passed[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP };
        for (size_t i = 0; i < N_ELEMENTS(passed); i++)
                if (signal(passed[i], SIG_DFL) == SIG_IGN)
                        signal(passed[i], SIG_IGN);
}

void copies_offer_last_apply(Link *link, const char *name) {
        json_auto_t *sandbox = NULL;
        Error error;
        if (lookup_sandbox(link, name, &sandbox, &error) < 0 ||
            !warn_within(link, sandbox, false, LIMIT_COPY_CHECK_SECONDS))
                return;
        take_signals_back();

        json_auto_t *sent = sent_copies(sandbox);
        if (user_is_present())
                say("Ctrl-C keeps the sandbox, for `sbxctl diff %s` and `sbxctl apply %s`.", name, name);
        while (user_is_present() && ask(false, "Apply it to the working tree before %s is removed?", name)) {
                if (copies_apply(link, sandbox, &(Application){ .copies = sent }, &error) < 0)
                        say_error(&error);
                /* A file may have been held back. */
                else if (!warn_within(link, sandbox, false, LIMIT_COPY_CHECK_SECONDS))
                        return;
        }
        say("What was not applied goes with the temporary sandbox.");
}
