#include "daemon/core/tool/call.h"

#include "daemon/core/audit.h"
#include "daemon/core/network.h"
#include "daemon/core/session.h"
#include "daemon/core/tool/arguments.h"
#include "daemon/core/tool/errand.h"
#include "daemon/core/tool/job.h"
#include "daemon/core/tool/nature.h"
#include "daemon/core/tool/offer.h"
#include "daemon/core/tool/question.h"
#include "proto/limits.h"

#define LOGGED_ARGUMENT_BYTES LIMIT_AUDIT_ARGUMENT_BYTES
#define REMINDER_MS 10000
/* Progress must grow, and the server's own follows that of the wait. */
#define REMINDER_STEP 1e-6

typedef struct Call {
        Machine *machine;
        Sandbox *sandbox;
        uint64_t session;
        ToolJob *job;
        char *server_name, *target, *shown;
        const char *tool;
        json_t *arguments;

        json_t *server;
        uint64_t stamp; /* when it was last judged */
        ToolDecision decision;
        const char *by;
        ToolUse use;
} Call;

static void call_clear(Call *call) {
        if (call->job)
                tool_job_close(call->job);
        json_decref(call->arguments);
        json_decref(call->server);
        free(call->server_name);
        free(call->target);
        free(call->shown);
}

static int refuse(const Call *call, const Error *error) {
        audit_count(call->sandbox,
                    &(AuditEntry){ "tool", "call", call->target, "deny", "policy", error->message, call->session });
        return error_negative(error->code);
}

static int call_read(Call *call, const ToolCall *asked, Error *error) {
        if (!tool_name_split(asked->name, &call->server_name, &call->tool)) {
                call->target = xstrdup(asked->name);
                return error_set(error, ENOENT, NULL, "unknown tool '%s'", asked->name);
        }
        call->target = xasprintf("%s/%s", call->server_name, call->tool);
        int r = tool_job_open(call->sandbox, asked->id, &call->job, error);
        if (r == 0)
                r = tool_arguments_parse(asked->arguments, &call->arguments, error);
        if (r == 0)
                call->shown = tool_arguments_show(call->arguments);
        return r;
}

/* Runs again after each wait, so that taking a tool away also ends its open calls. */
static int call_judge(Call *call, Error *error) {
        uint64_t stamp = tool_servers_stamp(call->sandbox);
        if (call->server && stamp == call->stamp)
                return 0;

        json_auto_t *before = ptr_move(&call->server);
        call->stamp = stamp;
        int r = tool_server_get_enabled(call->sandbox, call->server_name, &call->server, error);
        if (r == -ENOENT && before)
                return error_set(error, EACCES, NULL, "the user has taken '%s' away", call->server_name);
        if (r < 0)
                return r;
        if (before && !streq(json_get_string(before, "revision"), json_get_string(call->server, "revision")))
                return error_set(error, EBUSY, NULL, "the user has changed '%s' meanwhile", call->server_name);
        if (network_is(call->sandbox, "offline"))
                return error_set(error, EACCES, NULL, "the sandbox is offline, which also shuts its MCP servers out");

        call->decision = tool_server_judge(call->server, call->tool);
        if (call->decision == TOOL_DENY)
                return error_set(error, EACCES, "Go on without it.", "the user has denied the tool %s", call->target);
        return tool_server_check_connected(call->sandbox->daemon, call->server, error);
}

static uint64_t remind(Call *call, unsigned count) {
        json_auto_t *note = json_pack("{sf ss}", "progress", count * REMINDER_STEP, "message", "Waiting for the user");
        tool_job_progress(call->job, note);
        return deadline_in(REMINDER_MS);
}

/* The user may also answer by changing the policy. */
static int answer_await(Call *call, Request *request, Error *error) {
        unsigned reminders = 0;
        uint64_t due = remind(call, reminders);
        while (!request->closed && !task_is_cancelled()) {
                if (!task_wait(&call->sandbox->changed, due))
                        due = remind(call, ++reminders);
                if (request->closed || request->answering)
                        continue;
                int r = call_judge(call, error);
                if (r < 0 || call->decision == TOOL_ALLOW) {
                        request_settle(request, r < 0 ? NULL : json_object());
                        return r < 0 ? refuse(call, error) : 0;
                }
        }
        if (!request->result)
                return error_set(error, EACCES, "Go on without it, or tell the user why you need it.",
                                 "this call of %s was not approved", call->target);
        call->by = "user";
        return 0;
}

static int call_ask(Call *call, Error *error) {
        scoped(request_leave) Request *request = NULL;
        ToolQuestion question = { call->server_name, call->tool, call->target, call->shown, call->session };
        if (tool_question_put(call->sandbox, &question, &request, error) < 0)
                return refuse(call, error);
        return answer_await(call, request, error);
}

static int errand_await(Call *call, const Errand *errand, Error *error) {
        while (!errand->done) {
                task_wait(&call->sandbox->changed, 0);
                if (task_is_cancelled())
                        return error_set(error, ECANCELED, NULL, "the call was cancelled");
                if (call_judge(call, error) < 0)
                        return refuse(call, error);
        }
        return 0;
}

/* An agent need not list a tool to call it, so the server may have to be asked for its hints first. */
static int call_classify(Call *call, Error *error) {
        call->use = (ToolUse){ call->target, call->shown, .approved = streq(call->by, "user") };
        if (tool_nature_recall(call->machine, call->server, call->tool, &call->use))
                return 0;

        scoped(errand_release) Errand *errand = errand_start_for(call->machine, call->server, ERRAND_LIST, NULL);
        int r = errand_await(call, errand, error);
        if (r < 0)
                return r;
        if (!errand->result)
                return errand_report(call->sandbox, call->target, call->session, &errand->error, error);
        tool_nature_learn(call->machine, call->server, json_object_get(errand->result, "tools"));
        tool_nature_recall(call->machine, call->server, call->tool, &call->use);
        return 0;
}

static int call_record(Call *call, Error *error) {
        if (call_judge(call, error) < 0)
                return refuse(call, error);
        if (task_is_cancelled())
                return error_set(error, ECANCELED, NULL, "the call was cancelled");
        scoped_free char *detail = xasprintf("%.*s", LOGGED_ARGUMENT_BYTES, call->shown);
        return audit_record_many(
                call->sandbox, &(AuditEntry){ "tool", "call", call->target, "allow", call->by, detail, call->session },
                1, error);
}

static void on_progress(const json_t *note, void *job) {
        tool_job_progress(job, note);
}

/* The monitor has heard of the call, since progress is content too. It hears again of a result that comes late. */
static int call_make(Call *call, json_t **result, Error *error) {
        uint64_t started_ms = now_monotonic_ms();
        scoped(errand_release) Errand *errand =
                errand_start_for(call->machine, call->server, ERRAND_CALL,
                                 json_pack("{ss sO}", "name", call->tool, "arguments", call->arguments));
        errand->order.progress = on_progress;
        errand->order.userdata = call->job;

        int r = errand_await(call, errand, error);
        if (r == 0 && now_monotonic_ms() - started_ms > REMINDER_MS)
                r = monitor_note_tool(call->sandbox, &call->use, error);
        if (r < 0)
                return r;
        /* These are the server's own words about the call, as a result would be. */
        if (!errand->result && errand->error.code == EINVAL)
                return error_set(error, EINVAL, NULL, "%s", errand->error.message);
        if (!errand->result)
                return errand_report(call->sandbox, call->target, call->session, &errand->error, error);
        *result = tool_offer_result(json_object_get(errand->result, "result"));
        return 0;
}

int tool_call(Machine *machine, const ToolCall *asked, Error *error) {
        __attribute__((cleanup(call_clear))) Call call = { machine, machine->sandbox, asked->session, .by = "policy" };
        if (machine->halting || task_is_cancelled() || (call.session && !session_find(call.sandbox, call.session)))
                return error_set(error, EBUSY, NULL, "the session that asks has ended");
        if (call_read(&call, asked, error) < 0 || call_judge(&call, error) < 0)
                return refuse(&call, error);

        json_auto_t *result = NULL;
        int r = call.decision == TOOL_ASK ? call_ask(&call, error) : 0;
        if (r == 0)
                r = call_classify(&call, error);
        if (r == 0)
                r = monitor_judge_tool(call.sandbox, &call.use, error);
        if (r == 0)
                r = monitor_note_tool(call.sandbox, &call.use, error);
        if (r == 0)
                r = call_record(&call, error);
        if (r == 0)
                r = call_make(&call, &result, error);
        return r < 0 ? r : tool_job_deliver(call.job, result, error);
}
