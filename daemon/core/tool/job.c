#include "daemon/core/tool/job.h"

#include <string.h>

#include "daemon/core/machine.h"

#define PART_BYTES (32 * KIB)
#define NOTE_BYTES 300

_Static_assert(2 * LIMIT_TOOL_CALLS + LIMIT_TOOL_WATCHES < LIMIT_GUEST_QUESTIONS, "other questions need room too");

struct ToolJob {
        LIST_ENTRY(ToolJob) link;
        const Sandbox *sandbox;
        char *id;
        json_t *notes;
        char *text; /* the result */
        size_t size, sent;
        bool polled, closed;
        Condition changed;
};

static LIST_HEAD(, ToolJob) jobs;

static ToolJob *job_find(const Sandbox *sandbox, const char *id) {
        ToolJob *job;
        LIST_FOREACH(job, &jobs, link)
                if (job->sandbox == sandbox && streq(job->id, id))
                        return job;
        return NULL;
}

int tool_job_open(Sandbox *sandbox, const char *id, ToolJob **out, Error *error) {
        int count = 0, most = id ? LIMIT_TOOL_CALLS : LIMIT_TOOL_WATCHES;
        ToolJob *job;
        LIST_FOREACH(job, &jobs, link)
                count += job->sandbox == sandbox && !job->id == !id;
        if (count >= most)
                return error_set(error, EDQUOT, "Wait for some answers first.",
                                 "this sandbox already has %d open calls to MCP servers", most);
        if (id && job_find(sandbox, id))
                return error_set(error, EEXIST, NULL, "a call with this id is still open");

        *out = xnew(ToolJob);
        **out = (ToolJob){ .sandbox = sandbox, .id = xstrdup(id), .notes = json_array() };
        LIST_INSERT_HEAD(&jobs, *out, link);
        return 0;
}

/* The call that opened it and a tool.next may end in either order. */
static void job_free_if_unused(ToolJob *job) {
        if (!job->closed || job->polled)
                return;
        json_decref(job->notes);
        free(job->text);
        free(job->id);
        free(job);
}

void tool_job_close(ToolJob *job) {
        job->closed = true;
        LIST_REMOVE(job, link);
        condition_wake(&job->changed);
        job_free_if_unused(job);
}

/* At most `most` bytes, and whole characters. */
static json_t *text_start(const char *text, size_t most) {
        size_t length = strnlen(text, most);
        while (length > 0 && (text[length] & 0xc0) == 0x80)
                length--;
        return json_stringn(text, length);
}

void tool_job_progress(ToolJob *job, const json_t *note) {
        json_t *progress = json_object_get(note, "progress"), *total = json_object_get(note, "total");
        const char *message = json_get_string(note, "message");
        if (!json_is_number(progress))
                return;
        if (json_array_size(job->notes) == LIMIT_TOOL_PROGRESS_NOTES)
                json_array_remove(job->notes, 0);
        json_array_append_new(job->notes, json_pack("{sO sO* so*}", "progress", progress, "total",
                                                    json_is_number(total) ? total : NULL, "message",
                                                    message ? text_start(message, NOTE_BYTES) : NULL));
        condition_wake(&job->changed);
}

int tool_job_deliver(ToolJob *job, const json_t *result, Error *error) {
        job->size = json_dumpb(result, NULL, 0, JSON_COMPACT);
        if (job->size > LIMIT_TOOL_RESULT_BYTES)
                return error_set(error, EMSGSIZE, NULL, "the result is longer than %d bytes", LIMIT_TOOL_RESULT_BYTES);
        job->text = must(json_dumps(result, JSON_COMPACT));
        condition_wake(&job->changed);

        uint64_t deadline = deadline_in(GUEST_TIMEOUT_MS);
        while (job->sent < job->size)
                if (task_is_cancelled() || !task_wait(&job->changed, deadline))
                        return error_set(error, ETIMEDOUT, NULL, "the result was not fetched in time");
        return 0;
}

static json_t *news_take(ToolJob *job) {
        json_t *news = json_pack("{so}", "progress", job->notes);
        job->notes = json_array();
        if (!job->text)
                return news;

        json_t *part = text_start(job->text + job->sent, PART_BYTES);
        job->sent += json_string_length(part);
        json_object_update_new(news, json_pack("{so sb}", "part", part, "last", job->sent == job->size));
        condition_wake(&job->changed);
        return news;
}

int tool_job_next(Sandbox *sandbox, const char *id, json_t **news, Error *error) {
        ToolJob *job = job_find(sandbox, id);
        if (!job)
                return error_set(error, ENOENT, NULL, "that call has ended");
        if (job->polled)
                return error_set(error, EBUSY, NULL, "somebody already waits for that call");

        job->polled = true;
        while (!job->closed && !job->text && json_array_size(job->notes) == 0 && !task_is_cancelled())
                task_wait(&job->changed, 0);
        job->polled = false;

        int r = job->closed || task_is_cancelled() ? error_set(error, ENOENT, NULL, "that call has ended") : 0;
        if (r == 0)
                *news = news_take(job);
        job_free_if_unused(job);
        return r;
}
