/* A call of the guest's that sbxd answers. The gate holds it meanwhile, so that it outlasts a restart of sbxd. */
#include "daemon/gate/gate.h"
#include "proto/limits.h"

_Static_assert(LIMIT_GUEST_QUESTIONS < LIMIT_CALLS_PER_CONNECTION, "notifications need room on both connections");

struct Question {
        TAILQ_ENTRY(Question) link;
        Gate *gate;
        RpcCall *call;
        RpcPending *pending; /* NULL while it waits for sbxd to come back */
        bool patient;
};

static void question_end(Question *question, json_t *result, const Error *error) {
        rpc_call_finish(question->call, error ? error_negative(error->code) : 0, json_incref(result), error);
        TAILQ_REMOVE(&question->gate->questions, question, link);
        question->gate->n_questions--;
        free(question);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Question *question = userdata;
        RpcPeer *daemon = question->gate->daemon;
        question->pending = NULL;
        if (!error || !question->patient || (daemon && !rpc_peer_has_ended(daemon)))
                question_end(question, result, error);
}

static void on_cancelled(RpcCall *call, void *userdata) {
        Question *question = userdata;
        Error error;
        error_format(&error, ECANCELED, NULL, "cancelled");
        rpc_pending_cancel(question->pending);
        question_end(question, NULL, &error);
}

void questions_send(Gate *gate) {
        Question *question;
        TAILQ_FOREACH(question, &gate->questions, link)
                if (gate->daemon_ready && !question->pending)
                        question->pending =
                                rpc_call(gate->daemon, rpc_call_method(question->call)->name,
                                         json_incref(rpc_call_params(question->call)), -1, 0, on_answer, question);
}

int question_ask(Gate *gate, RpcCall *call, bool patient, Error *error) {
        if (!patient && !gate->daemon_ready)
                return error_set(error, ENOTCONN, "Try again in a moment.", "sbxd is not running on the host");
        if (gate->n_questions >= LIMIT_GUEST_QUESTIONS)
                return error_set(error, EDQUOT, "Wait for some answers first.",
                                 "this sandbox already has %d unanswered calls", LIMIT_GUEST_QUESTIONS);

        Question *question = xnew(Question);
        *question = (Question){ .gate = gate, .call = call, .patient = patient };
        TAILQ_INSERT_TAIL(&gate->questions, question, link);
        gate->n_questions++;
        rpc_call_on_cancel(call, on_cancelled, question);
        questions_send(gate);
        return RPC_LATER;
}
