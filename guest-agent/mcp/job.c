#include "guest-agent/mcp/job.h"

#include <event2/buffer.h>

typedef struct Job {
        Uplink *uplink;
        McpCall *call;
        JobDone *done;
        void *userdata;
        char id[17];
        RpcPending *opening, *next;
        struct evbuffer *text;
} Job;

static void job_free(void *argument) {
        Job *job = argument;
        rpc_pending_cancel(job->opening);
        rpc_pending_cancel(job->next);
        evbuffer_free(job->text);
        free(job);
}

static void job_fail(Job *job, const Error *error) {
        job->done(job->call, NULL, error, job->userdata);
        job_free(job);
}

static void on_ended(json_t *ignored, const Error *error, void *userdata) {
        Job *job = userdata;
        job->opening = NULL;
        if (error) {
                job_fail(job, error);
                return;
        }

        size_t size = evbuffer_get_length(job->text);
        json_auto_t *result = size ? json_loadb(must(evbuffer_pullup(job->text, -1)), size, 0, NULL) : NULL;
        if (!json_is_object(result)) {
                job_fail(job, &(Error){ EPROTO, "the host's answer is incomplete" });
                return;
        }
        job->done(job->call, result, NULL, job->userdata);
        job_free(job);
}

static void job_poll(Job *job);

static void on_news(json_t *news, const Error *error, void *userdata) {
        Job *job = userdata;
        job->next = NULL;
        if (error) {
                /* If the job has ended, the answer to its opening says why. */
                if (error->code != ENOENT)
                        job_fail(job, error);
                return;
        }

        const json_t *notes = json_object_get(news, "progress"), *part = json_object_get(news, "part");
        for (size_t i = 0; i < json_array_size(notes); i++) {
                const json_t *note = json_array_get(notes, i);
                mcp_call_progress(job->call, json_number_value(json_object_get(note, "progress")),
                                  json_number_value(json_object_get(note, "total")), json_get_string(note, "message"));
        }
        if (json_is_string(part))
                evbuffer_add(job->text, json_string_value(part), json_string_length(part));
        if (!json_get_bool(news, "last"))
                job_poll(job);
}

static void job_poll(Job *job) {
        Error error;
        job->next = uplink_call(job->uplink, "tool.next", json_pack("{ss}", "id", job->id), 0, on_news, job, &error);
        if (!job->next)
                job_fail(job, &error);
}

void host_job_start(Uplink *uplink, McpCall *call, const char *method, json_t *params, JobDone *done, void *userdata) {
        Job *job = xnew(Job);
        *job = (Job){ uplink, call, done, userdata, .text = must(evbuffer_new()) };
        random_hex(job->id, sizeof(job->id));
        json_object_set_new(params, "id", json_string(job->id));
        mcp_call_on_cancel(call, job_free, job);

        Error error;
        job->opening = uplink_call(uplink, method, params, 0, on_ended, job, &error);
        if (job->opening)
                job_poll(job);
        else
                job_fail(job, &error);
}
