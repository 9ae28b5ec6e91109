#include "daemon/broker/mcp/exchange.h"

#include <string.h>

#include "daemon/broker/mcp/message.h"
#include "proto/limits.h"
#include "proto/mcp/revision.h"

#define MCP_META_CLIENT "io.modelcontextprotocol/clientInfo"
#define PROGRESS_MESSAGE_BYTES 1000

struct Exchange {
        Caller *caller;
        Session *session;
        json_int_t id;
        bool unanswered;
        Mailbox mailbox;
        Remote *remote;
};

json_t *client_description(void) {
        return json_pack("{ss ss}", "name", "sbxd", "version", SBX_VERSION);
}

static json_t *request_message(const Session *session, const Request *request, json_int_t id) {
        json_auto_t *params = request->params ? json_copy(request->params) : json_object();
        json_auto_t *meta = session->stateless ? json_pack("{ss s{} so}", MCP_META_REVISION, session->revision,
                                                           MCP_META_CAPABILITIES, MCP_META_CLIENT, client_description())
                                               : json_object();
        if (request->is_call)
                json_object_set_new(meta, "progressToken", json_integer(id));
        if (json_object_size(meta) > 0)
                json_object_set(params, "_meta", meta);
        return message_new(id, request->method, params);
}

int exchange_open(Caller *caller, Session *session, const Request *request, Exchange **out, Error *error) {
        int r = caller_check(caller, error);
        if (r < 0)
                return r;

        scoped(exchange_free) Exchange *exchange = xnew(Exchange);
        *exchange = (Exchange){ caller, session, ++session->last_request };
        json_auto_t *message = request->method ? request_message(session, request, exchange->id) : NULL;
        if (session->process)
                mailbox_open(session->process, &exchange->mailbox, caller, exchange->id);
        r = session->process ? process_send(session->process, message, error)
                             : remote_open(caller, session, message, request->headers, &exchange->remote, error);
        if (r < 0)
                return r;
        exchange->unanswered = message;
        *out = ptr_move(&exchange);
        return 0;
}

static int process_next(Exchange *exchange, int wait_ms, json_t **message, Error *error) {
        int r = mailbox_take(exchange->session->process, &exchange->mailbox, message, error);
        return r != 0 ? r : caller_wait(exchange->caller, wait_ms, error);
}

int exchange_next(Exchange *exchange, int wait_ms, json_t **message, Error *error) {
        int r = caller_check(exchange->caller, error);
        if (r < 0)
                return r;
        r = exchange->remote ? remote_next(exchange->remote, wait_ms, message, error)
                             : process_next(exchange, wait_ms, message, error);
        if ((r > 0 && message_is_answer(*message)) || r == -ESTALE || r == -EACCES)
                exchange->unanswered = false;
        return r;
}

/* The handshake must not be cancelled, and a stateless server takes the end of the connection for it. */
static void cancel(Exchange *exchange) {
        Session *session = exchange->session;
        if (!session->open || (exchange->remote && session->stateless))
                return;
        Caller aside = caller_aside(&exchange->caller->server, &exchange->caller->route);
        json_auto_t *params = json_pack("{sI}", "requestId", exchange->id);
        json_auto_t *message = message_new(0, "notifications/cancelled", params);
        session_send(session, &aside, message, &(Error){ 0 });
}

void exchange_free(Exchange *exchange) {
        if (!exchange)
                return;
        if (exchange->unanswered)
                cancel(exchange);
        if (exchange->session->process)
                mailbox_close(exchange->session->process, &exchange->mailbox);
        remote_free(exchange->remote);
        free(exchange);
}

/* How long a tool call may go on. */
typedef struct Patience {
        uint64_t began, end;
        uint64_t reports;
        bool strayed;
} Patience;

static void patience_set(Caller *caller, const Patience *patience) {
        caller_allow_seconds(caller, patience->strayed ? LIMIT_SERVER_STRAY_SECONDS : LIMIT_SERVER_SILENCE_SECONDS);
        caller->deadline = MIN(caller->deadline, patience->end);
}

static void progress_report(Caller *caller, const json_t *params, Patience *patience) {
        json_t *progress = json_object_get(params, "progress"), *total = json_object_get(params, "total");
        uint64_t allowed = (now_monotonic_ms() - patience->began + 1000) * LIMIT_SERVER_PROGRESS_PER_SECOND / 1000;
        if (!json_is_number(progress) || patience->reports >= allowed)
                return;

        patience->reports++;
        scoped_free char *words = xstrdup(json_get_string(params, "message"));
        if (words) {
                text_mask(words, caller->server.mask);
                words[strnlen(words, PROGRESS_MESSAGE_BYTES)] = '\0';
                text_make_utf8(words);
        }
        job_notify(caller->job, "mcp.progress",
                   json_pack("{sO sO* ss*}", "progress", progress, "total", json_is_number(total) ? total : NULL,
                             "message", words));
}

static void call_observe(Caller *caller, const json_t *message, Patience *patience) {
        bool progress = message_is(message, "notifications/progress");
        if (progress)
                progress_report(caller, json_object_get(message, "params"), patience);
        if (progress || json_is_null(message)) {
                patience->strayed = !progress;
                patience_set(caller, patience);
        }
}

static int answer_take(Caller *caller, Session *session, const json_t *answer, json_t **result, json_t **refusal,
                       Error *error) {
        json_t *fault = json_object_get(answer, "error"), *value = json_object_get(answer, "result");
        if (json_is_object(fault)) {
                *refusal = json_incref(fault);
                int r = refusal_explain(fault, caller->server.mask, error);
                bool replaced = session->open && !session->process && refusal_code(fault) == MCP_UNSUPPORTED_REVISION;
                return replaced ? error_set(error, ESTALE, NULL, "%s", error->message) : r;
        }
        if (!json_is_object(value))
                return error_set(error, EPROTO, NULL, "the server's answer has no result");
        *result = json_incref(value);
        return 0;
}

int exchange_run(Caller *caller, Session *session, const Request *request, json_t **result, json_t **refusal,
                 Error *error) {
        Patience patience = { now_monotonic_ms(), caller->deadline };
        if (request->is_call)
                patience_set(caller, &patience);

        scoped(exchange_free) Exchange *exchange = NULL;
        int r = exchange_open(caller, session, request, &exchange, error);
        while (r >= 0 && exchange->unanswered) {
                json_auto_t *message = NULL;
                r = exchange_next(exchange, -1, &message, error);
                if (message_is_answer(message))
                        r = answer_take(caller, session, message, result, refusal, error);
                else if (request->is_call)
                        call_observe(caller, message, &patience);
        }
        caller->deadline = patience.end;
        if (r == -ESTALE)
                session->forgotten = true;
        if (r == -ETIMEDOUT && patience.strayed)
                return error_set(error, EPROTO, NULL, "the server sent something that is not JSON-RPC, and no answer");
        return r;
}
