/* A protected write that was refused, as a request. The guard keeps the content that was shown, so the guest has no
 * part in what an approval writes. */
#include <git2.h>
#include <string.h>

#include "daemon/guard/link/link.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"

struct Question {
        TAILQ_ENTRY(Question) entry;
        Policy *policy;
        char *path;
        Content before, after;
        LinkCall *call;
};

static void question_free(Question *question) {
        TAILQ_REMOVE(&question->policy->questions, question, entry);
        link_call_cancel(question->call);
        content_clear(&question->before);
        content_clear(&question->after);
        free(question->path);
        free(question);
}

static bool is_text(const Content *content) {
        return !content->mode ||
               (S_ISREG(content->mode) && strlen(content->data) == content->size && text_is_utf8(content->data));
}

static char *describe_file(const Content *before, const Content *after) {
        if (!after->mode)
                return xstrdup("removed\n");
        if (!before->mode)
                return xasprintf("new file, mode %03o\n", after->mode & 0777);
        if (before->mode != after->mode)
                return xasprintf("mode %03o becomes %03o\n", before->mode & 0777, after->mode & 0777);
        return xstrdup("");
}

DEFINE_SCOPED(git_patch, git_patch_free);

/* The hunks of a unified diff, or NULL. */
static char *describe(const Content *before, const Content *after) {
        if (!is_text(before) || !is_text(after))
                return NULL;
        /* A file that only becomes executable is shown whole. */
        size_t compared = content_has_same_data(before, after) ? 0 : before->size;
        git_diff_options options = { .version = GIT_DIFF_OPTIONS_VERSION,
                                     .flags = GIT_DIFF_FORCE_TEXT,
                                     .context_lines = 3 };
        scoped(git_patch_free) git_patch *patch = NULL;
        __attribute__((cleanup(git_buf_dispose))) git_buf text = { 0 };
        if (git_patch_from_buffers(&patch, before->data, compared, "a", after->data, after->size, "a", &options) < 0 ||
            git_patch_to_buf(&text, patch) < 0)
                return NULL;

        const char *hunks = text.ptr ? strstr(text.ptr, "\n@@ ") : NULL;
        scoped_free char *heading = describe_file(before, after);
        char *change = xasprintf("%s%s", heading, hunks ? hunks + 1 : "");
        text_make_utf8(change); /* a hunk's heading may end inside a character */
        return change;
}

static void report(const Question *question, const char *detail) {
        link_report(question->policy->guard->link,
                    &(LinkReport){ .action = "protected", .path = question->path, .detail = detail });
}

static void carry_out(const Question *question) {
        Guard *guard = question->policy->guard;
        scoped_content now = { 0 };
        if (content_read(guard, question->path, &now) < 0 || !content_equals(&now, &question->before)) {
                report(question, "approved, but not written: the file has changed since the request");
                return;
        }
        int r = content_write(guard, question->path, &question->after);
        if (r < 0) {
                scoped_free char *why = xasprintf("approved, but not written: %s", strerror(-r));
                report(question, why);
                return;
        }
        places_notice(question->policy->places, question->path, S_IFREG);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Question *question = userdata;
        question->call = NULL;
        if (json_get_bool(result, "granted"))
                carry_out(question);
        question_free(question);
}

void question_ask(Policy *policy, const char *path, const Content *after) {
        scoped_content before = { 0 };
        if (!text_is_utf8(path) || content_read(policy->guard, path, &before) < 0 || content_equals(&before, after))
                return;

        size_t waiting = 0;
        Question *question, *next;
        TAILQ_FOREACH_SAFE(question, &policy->questions, entry, next) {
                if (!streq(question->path, path))
                        waiting++;
                else if (content_equals(&question->before, &before) && content_equals(&question->after, after))
                        return;
                else
                        question_free(question);
        }
        scoped_free char *change = waiting < LIMIT_PROTECTED_REQUESTS ? describe(&before, after) : NULL;
        if (!change || strlen(change) > LIMIT_PROTECTED_CHANGE_BYTES)
                return;

        question = xnew(Question);
        *question = (Question){
                .policy = policy, .path = xstrdup(path), .before = content_copy(&before), .after = content_copy(after)
        };
        TAILQ_INSERT_TAIL(&policy->questions, question, entry);
        question->call =
                link_call(policy->guard->link, "write.ask", json_pack("{ss ss}", "path", path, "change", change),
                          LINK_PATIENT, on_answer, question);
}
