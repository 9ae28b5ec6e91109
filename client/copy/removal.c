/* What the removal of a sandbox would lose in its copies. Only the guest knows, so a warning is its word. */
#include <string.h>

#include "client/copy/apply.h"
#include "client/copy/copy.h"
#include "client/copy/fetch.h"
#include "client/lookup.h"
#include "client/print.h"
#include "proto/limits.h"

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

bool copies_warn_unapplied(Link *link, const json_t *sandbox, bool may_start) {
        json_auto_t *sent = sent_copies(sandbox);
        const char *name = text_of(sandbox, "name");
        bool starts = may_start && json_array_size(sent) > 0 && streq(text_of(sandbox, "state"), "stopped"),
             any = false;
        Error obstacle = { 0 };
        if (starts)
                say("Starting %s for a moment, to look for unapplied work.", name);
        else if (!is_running(sandbox) || *text_of(sandbox, "problem"))
                error_format(&obstacle, ENOTCONN, NULL, "the sandbox is not running, or does not answer");
        for (size_t i = 0; i < json_array_size(sent); i++) {
                scoped_copy copy = copy_of(link, sandbox, json_array_get(sent, i));
                any |= warn_of_one(&copy, &obstacle);
        }
        if (starts)
                link_call(link, "sandbox.stop", json_pack("{ss}", "sandbox", name), NULL, &(Error){ 0 });
        return any;
}

void copies_offer_last_apply(Link *link, const char *name) {
        json_auto_t *sandbox = NULL;
        Error error;
        if (lookup_sandbox(link, name, &sandbox, &error) < 0 || !copies_warn_unapplied(link, sandbox, false))
                return;

        /* The sandbox lasts while the question is open. */
        json_auto_t *sent = sent_copies(sandbox);
        if (user_is_present())
                say("Until you answer, `sbxctl diff %s` and `sbxctl apply %s` work in another terminal.", name, name);
        while (user_is_present() && ask(false, "Apply it to the working tree before %s is removed?", name)) {
                if (copies_apply(link, sandbox, &(Application){ .copies = sent }, &error) == 0)
                        return;
                say_error(&error);
        }
        say("What was not applied goes with the temporary sandbox.");
}
