/* The messages of a JSON-RPC connection: calls that we serve, calls that we make, and batches. */
#include <unistd.h>

#include "proto/limits.h"
#include "proto/rpc-private.h"

typedef struct RpcBatch {
        json_t *answers;
        size_t bytes;
        size_t references; /* one for each unanswered call, and one while it is being read */
} RpcBatch;

struct RpcCall {
        TAILQ_ENTRY(RpcCall) link;
        RpcPeer *peer;
        RpcBatch *batch;
        const RpcMethod *method;
        json_t *id, *params;
        void *decoded;
        int fd, reply_fd;
        void (*on_cancel)(RpcCall *call, void *userdata);
        void *cancel_userdata;
};

struct RpcPending {
        TAILQ_ENTRY(RpcPending) link;
        RpcPeer *peer;
        json_int_t id;
        struct event *deadline;
        RpcDone *done;
        void *userdata;
};

/* Calls that we make */

static void pending_free(RpcPending *pending) {
        TAILQ_REMOVE(&pending->peer->pending, pending, link);
        event_free(pending->deadline);
        rpc_peer_unref(pending->peer);
        free(pending);
}

static void pending_complete(RpcPending *pending, json_t *result, const Error *error) {
        RpcDone *done = pending->done;
        void *userdata = pending->userdata;
        pending_free(pending);
        if (done)
                done(result, error, userdata);
}

static void pending_withdraw(RpcPending *pending) {
        rpc_notify(pending->peer, "rpc.cancel", json_pack("{sI}", "id", pending->id));
}

static void on_deadline(evutil_socket_t fd, short what, void *userdata) {
        RpcPending *pending = userdata;
        Error error = pending->peer->why;
        if (!pending->peer->ending)
                error_format(&error, ETIMEDOUT, NULL, "no answer came in time");
        pending_withdraw(pending);
        pending_complete(pending, NULL, &error);
}

RpcPending *rpc_call(RpcPeer *peer, const char *method, json_t *params, int fd, uint64_t timeout_ms, RpcDone *done,
                     void *userdata) {
        RpcPending *pending = xnew(RpcPending);
        *pending =
                (RpcPending){ .peer = rpc_peer_ref(peer), .id = ++peer->last_id, .done = done, .userdata = userdata };
        pending->deadline = must(evtimer_new(peer->base, on_deadline, pending));
        TAILQ_INSERT_TAIL(&peer->pending, pending, link);

        struct timeval wait = timeval_from_ms(peer->ending ? 0 : timeout_ms);
        if (timeout_ms || peer->ending)
                evtimer_add(pending->deadline, &wait);

        /* The "fd" member ties a descriptor to its message, since one read can hold several messages. */
        rpc_peer_send(peer,
                      json_pack("{ss sI ss so* so*}", "jsonrpc", "2.0", "id", pending->id, "method", method, "params",
                                params, "fd", fd >= 0 ? json_true() : NULL),
                      fd);
        return pending;
}

void rpc_pending_cancel(RpcPending *pending) {
        if (!pending)
                return;
        pending_withdraw(pending);
        pending_free(pending);
}

void rpc_notify(RpcPeer *peer, const char *method, json_t *params) {
        rpc_peer_send(peer, json_pack("{ss ss so*}", "jsonrpc", "2.0", "method", method, "params", params), -1);
}

static void handle_answer(RpcPeer *peer, json_t *message) {
        json_t *id = json_object_get(message, "id"), *result = json_object_get(message, "result");
        Error error;
        if (!result)
                rpc_error_from_json(json_object_get(message, "error"), &error);

        /* An error without an id means that a message of ours was unreadable, and some call will never be answered. */
        if (json_is_null(id) && !result && !TAILQ_EMPTY(&peer->pending)) {
                rpc_peer_abort(peer, &error);
                return;
        }

        RpcPending *pending;
        TAILQ_FOREACH(pending, &peer->pending, link)
                if (pending->id == json_integer_value(id)) {
                        pending_complete(pending, result, result ? NULL : &error);
                        return;
                }
}

int rpc_peer_take_answer_fd(RpcPeer *peer) {
        return fd_move(&peer->answer_fd);
}

/* Calls that we serve */

static void batch_unref(RpcBatch *batch, RpcPeer *peer) {
        if (!batch || --batch->references > 0)
                return;
        peer->batched_bytes -= batch->bytes;
        if (json_array_size(batch->answers) > 0)
                rpc_peer_send(peer, json_incref(batch->answers), -1);
        json_decref(batch->answers);
        free(batch);
}

static void answer(RpcPeer *peer, RpcBatch *batch, json_t *id, const char *key, json_t *value) {
        json_t *message = json_pack("{ss sO? so}", "jsonrpc", "2.0", "id", id, key, value);
        if (!batch || peer->ending) {
                rpc_peer_send(peer, message, -1);
                return;
        }
        size_t bytes = rpc_value_bytes(message);
        json_array_append_new(batch->answers, message);
        batch->bytes += bytes;
        peer->batched_bytes += bytes;
        rpc_peer_tell_held(peer);
}

static void call_end(RpcCall *call, const char *key, json_t *value) {
        RpcPeer *peer = call->peer;
        if (call->id && call->reply_fd >= 0 && !call->batch && streq(key, "result"))
                rpc_peer_send(peer,
                              json_pack("{ss sO so sb}", "jsonrpc", "2.0", "id", call->id, key, value, "fd", true),
                              fd_move(&call->reply_fd));
        else if (call->id)
                answer(peer, call->batch, call->id, key, value);
        else
                json_decref(value);
        batch_unref(call->batch, peer);

        TAILQ_REMOVE(&peer->calls, call, link);
        peer->n_calls--;
        if (peer->input_ended)
                rpc_peer_schedule(peer);

        json_decref(call->id);
        json_decref(call->params);
        free(call->decoded);
        fd_close(&call->fd);
        fd_close(&call->reply_fd);
        free(call);
        rpc_peer_unref(peer);
}

void rpc_call_attach_fd(RpcCall *call, int fd) {
        fd_close(&call->reply_fd);
        call->reply_fd = fd;
}

void rpc_call_reply(RpcCall *call, json_t *result) {
        call_end(call, "result", result ? result : json_object());
}

void rpc_call_fail(RpcCall *call, const Error *error) {
        call_end(call, "error", rpc_error_to_json(error));
}

void rpc_call_finish(RpcCall *call, int r, json_t *result, const Error *error) {
        if (r == 0) {
                rpc_call_reply(call, result);
                return;
        }
        json_decref(result);
        if (r < 0)
                rpc_call_fail(call, error);
}

int rpc_call_reply_and_take_socket(RpcCall *call, json_t *result, Error *error) {
        scoped(rpc_peer_unref) RpcPeer *peer = rpc_peer_ref(call->peer);
        json_auto_t *owned = result;
        if (peer->ending)
                return error_copy(error, &peer->why);
        if (peer->stream || call->batch || !call->id || peer->n_calls > 1 || rpc_peer_unsent_bytes(peer) > 0 ||
            evbuffer_get_length(peer->input) > 0)
                return error_set(error, EBUSY, "Use a connection of its own, and send frames only after the reply.",
                                 "%s cannot share its connection with other messages", call->method->name);

        answer(peer, NULL, call->id, "result", json_incref(owned));
        int fd = rpc_peer_take_socket(peer);
        if (fd < 0) {
                error_format(error, ENOTCONN, NULL, "the client does not read");
                rpc_peer_abort(peer, error);
                return -ENOTCONN;
        }
        rpc_call_reply(call, NULL); /* only frees it: the peer sends nothing any more */
        return fd;
}

void rpc_call_on_cancel(RpcCall *call, void (*cancelled)(RpcCall *call, void *userdata), void *userdata) {
        call->on_cancel = cancelled;
        call->cancel_userdata = userdata;
}

RpcPeer *rpc_call_peer(const RpcCall *call) {
        return call->peer->ending ? NULL : call->peer;
}

void *rpc_call_userdata(const RpcCall *call) {
        return call->peer->userdata;
}

const RpcMethod *rpc_call_method(const RpcCall *call) {
        return call->method;
}

json_t *rpc_call_id(const RpcCall *call) {
        return call->id;
}

json_t *rpc_call_params(const RpcCall *call) {
        return call->params;
}

int rpc_call_take_fd(RpcCall *call) {
        return fd_move(&call->fd);
}

/* Cancels the first call with this id, or with any id for NULL. Returns whether there was one. */
static bool cancel_one(RpcPeer *peer, const json_t *id) {
        RpcCall *call;
        TAILQ_FOREACH(call, &peer->calls, link)
                if (call->on_cancel && (!id || json_equal(id, call->id))) {
                        ptr_move (&call->on_cancel)(call, call->cancel_userdata);
                        return true;
                }
        return false;
}

void rpc_cancel_all(RpcPeer *peer) {
        /* Each callback may change both lists. Calls that the callbacks make fail by their own deadline. */
        json_int_t last_id = peer->last_id;
        RpcPending *pending;
        while ((pending = TAILQ_FIRST(&peer->pending)) && pending->id <= last_id)
                pending_complete(pending, NULL, &peer->why);
        while (cancel_one(peer, NULL))
                continue;

        /* A call may take long to end, and nobody will read the answers that wait for it. */
        RpcCall *call;
        TAILQ_FOREACH(call, &peer->calls, link)
                if (call->batch)
                        json_array_clear(call->batch->answers);
}

static const RpcMethod *method_find(const RpcPeer *peer, const char *name) {
        for (const RpcMethod *const *table = peer->spec->tables; table && *table; table++)
                for (const RpcMethod *method = *table; method->name; method++)
                        if (streq(method->name, name))
                                return method;
        return NULL;
}

static int call_run(RpcCall *call, const char *name, json_t **result, Error *error) {
        RpcPeer *peer = call->peer;
        if (!json_is_object(call->params))
                return error_set(error, EINVAL, "Pass an object.", "parameters must be named");
        if (streq(name, "rpc.cancel")) {
                json_t *id = json_object_get(call->params, "id");
                if (!id)
                        return error_set(error, EINVAL, NULL, "id: is required");
                cancel_one(peer, id);
                return 0;
        }

        call->method = method_find(peer, name);
        if (!call->method && !call->id && peer->spec->notified) {
                peer->spec->notified(peer, name, call->params);
                return 0;
        }
        if (!call->method)
                return error_set(error, ENOSYS, "rpc.discover lists the methods.", "unknown method '%.100s'", name);
        if (peer->n_calls > LIMIT_CALLS_PER_CONNECTION)
                return error_set(error, EDQUOT, "Wait for some answers first.",
                                 "this connection already has %d unanswered calls", LIMIT_CALLS_PER_CONNECTION);

        call->decoded = xcalloc(1, call->method->params_size);
        int r = rpc_decode(call->method->fields, call->params, call->decoded, error);
        if (r < 0)
                return r;
        return (peer->spec->dispatch ? peer->spec->dispatch : call->method->handler)(call, call->decoded, result,
                                                                                     error);
}

static void refuse_message(RpcPeer *peer, RpcBatch *batch, json_t *id, const Error *error) {
        answer(peer, batch, id, "error", rpc_error_to_json(error));
        if (peer->spec->strict)
                rpc_peer_abort(peer, error);
}

static bool id_is_valid(const json_t *id) {
        return !id || json_is_string(id) || json_is_number(id) || json_is_null(id);
}

static const char *envelope_fault(const RpcPeer *peer, json_t *message) {
        static const char *const members[] = { "jsonrpc", "id", "method", "params", NULL };
        json_t *params = json_object_get(message, "params"), *value;
        const char *key;

        if (!json_is_object(message))
                return "it is not an object";
        if (!streq(json_get_string(message, "jsonrpc"), "2.0"))
                return "\"jsonrpc\" must be \"2.0\"";
        if (!json_get_string(message, "method"))
                return "\"method\" must be a string";
        if (!id_is_valid(json_object_get(message, "id")))
                return "\"id\" must be a string or a number";
        if (params && !json_is_object(params) && !json_is_array(params))
                return "\"params\" must be an object";
        json_object_foreach(message, key, value)
                if (!strv_contains(members, key) && !(peer->spec->accept_fds && streq(key, "fd")))
                        return "it has a member other than jsonrpc, id, method and params";
        return NULL;
}

static void handle_message(RpcPeer *peer, RpcBatch *batch, json_t *message) {
        json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
        if (!peer->spec->server_only && id && !json_object_get(message, "method") &&
            (json_object_get(message, "result") || json_object_get(message, "error"))) {
                peer->answer_fd = json_get_bool(message, "fd") ? rpc_peer_pop_fd(peer) : -1;
                handle_answer(peer, message);
                fd_close(&peer->answer_fd);
                return;
        }

        Error error = { .code = EIO, .message = "failed" };
        const char *fault = envelope_fault(peer, message);
        if (fault) {
                error_format(&error, EPROTO, NULL, "not a JSON-RPC 2.0 request: %s", fault);
                refuse_message(peer, batch, id_is_valid(id) ? id : NULL, &error);
                return;
        }

        RpcCall *call = xnew(RpcCall);
        *call = (RpcCall){
                .peer = rpc_peer_ref(peer),
                .batch = batch,
                .id = json_incref(id),
                .params = params && !(json_is_array(params) && json_array_size(params) == 0) ? json_incref(params)
                                                                                             : json_object(),
                .fd = json_get_bool(message, "fd") ? rpc_peer_pop_fd(peer) : -1,
                .reply_fd = -1,
        };
        TAILQ_INSERT_TAIL(&peer->calls, call, link);
        peer->n_calls++;
        if (batch)
                batch->references++;

        json_t *result = NULL;
        int r = call_run(call, json_get_string(message, "method"), &result, &error);
        rpc_call_finish(call, r, result, &error);
}

static void handle_batch(RpcPeer *peer, json_t *messages) {
        size_t count = json_array_size(messages);
        if (count == 0 || count > LIMIT_BATCH_CALLS) {
                Error error;
                error_format(&error, EPROTO, NULL, "a batch must hold 1 to %d calls", LIMIT_BATCH_CALLS);
                refuse_message(peer, NULL, NULL, &error);
                return;
        }

        RpcBatch *batch = xnew(RpcBatch);
        *batch = (RpcBatch){ .answers = json_array(), .references = 1 };
        for (size_t i = 0; i < count && !peer->ending; i++)
                handle_message(peer, batch, json_array_get(messages, i));
        batch_unref(batch, peer);
}

void rpc_handle_line(RpcPeer *peer, const char *text, size_t size) {
        json_auto_t *message = NULL;
        Error error;
        if (rpc_parse(text, size, &message, &error) < 0)
                refuse_message(peer, NULL, NULL, &error);
        else if (json_is_array(message))
                handle_batch(peer, message);
        else
                handle_message(peer, NULL, message);
}
