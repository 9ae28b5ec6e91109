#include "guest-agent/mcp/questions.h"

#include "guest-agent/agent.h"
#include "proto/limits.h"

/* An older grant may have been revoked since, so the model is told its age. */
#define FRESH_MS 60000

typedef struct Question Question;

typedef struct Waiter {
        TAILQ_ENTRY(Waiter) link;
        Question *question;
        McpCall *call;
        struct event *timer;
        uint64_t started_ms, deadline_ms;
} Waiter;

struct Question {
        TAILQ_ENTRY(Question) link;
        Questions *questions;
        const QuestionKind *kind;
        char *subject;
        json_t *params;
        TAILQ_HEAD(, Waiter) waiters;

        RpcPending *pending; /* NULL once it is answered */
        json_t *answer;
        uint64_t answered_ms;
        Error error; /* in place of an answer */
};

struct Questions {
        Uplink *uplink;
        uint64_t progress_ms;
        TAILQ_HEAD(, Question) all; /* oldest first */
        size_t count;
};

/* Calls that wait */

/* Returns its call. */
static McpCall *waiter_leave(Waiter *waiter) {
        McpCall *call = waiter->call;
        TAILQ_REMOVE(&waiter->question->waiters, waiter, link);
        event_free(waiter->timer);
        free(waiter);
        return call;
}

static void on_cancelled(void *userdata) {
        waiter_leave(userdata);
}

/* No progress is sent just before the deadline: a client that reads it together with the result may take it for a
 * protocol error. */
static void waiter_arm(Waiter *waiter, uint64_t now) {
        uint64_t interval = waiter->question->questions->progress_ms, left = waiter->deadline_ms - now;
        timer_start(waiter->timer, left < interval + interval / 2 ? left : interval);
}

static void on_tick(evutil_socket_t fd, short what, void *userdata) {
        Waiter *waiter = userdata;
        const Question *question = waiter->question;
        uint64_t now = now_monotonic_ms();
        if (now + question->questions->progress_ms / 4 < waiter->deadline_ms) {
                mcp_call_progress(waiter->call, (double)(now - waiter->started_ms) / 1000, 0, "Waiting for the user");
                waiter_arm(waiter, now);
                return;
        }

        scoped_free char *text = xasprintf(
                "Still waiting: the user has not yet answered the request for %s. It stays open, and an approval takes "
                "effect at once. Call this tool again with the same arguments to get the answer: now, with a larger "
                "wait_seconds, or after other work. The user is not asked twice.",
                question->subject);
        mcp_call_reply_text(waiter_leave(waiter), false, text);
}

static void waiter_add(Question *question, McpCall *call, uint64_t wait_seconds) {
        uint64_t now = now_monotonic_ms();
        Waiter *waiter = xnew(Waiter);
        *waiter = (Waiter){ .question = question,
                            .call = call,
                            .timer = must(evtimer_new(question->questions->uplink->loop, on_tick, waiter)),
                            .started_ms = now,
                            .deadline_ms = now + wait_seconds * 1000 };
        TAILQ_INSERT_TAIL(&question->waiters, waiter, link);
        mcp_call_on_cancel(call, on_cancelled, waiter);
        waiter_arm(waiter, now);
}

/* Questions */

static void question_free(Question *question) {
        TAILQ_REMOVE(&question->questions->all, question, link);
        question->questions->count--;
        rpc_pending_cancel(question->pending);
        json_decref(question->params);
        json_decref(question->answer);
        free(question->subject);
        free(question);
}

static void question_tell(const Question *question, McpCall *call) {
        if (!question->answer) {
                mcp_call_reply_error(call, &question->error);
                return;
        }

        bool granted = json_get_bool(question->answer, "granted");
        scoped_free char *outcome =
                granted ? question->kind->describe_grant(question->params, question->answer)
                        : xasprintf("Not granted: %s. %s", question->subject, question->kind->refusal_advice);
        uint64_t age = now_monotonic_ms() - question->answered_ms;
        scoped_free char *dated =
                age < FRESH_MS ? NULL
                               : xasprintf("%s This answer is %u min old; sandbox_status shows what holds now.",
                                           outcome, (unsigned)(age / 60000));
        mcp_call_reply_text(call, !granted, dated ? dated : outcome);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Question *question = userdata;
        question->pending = NULL;
        question->answer = json_incref(result);
        question->answered_ms = now_monotonic_ms();
        if (error)
                question->error = *error;
        if (TAILQ_EMPTY(&question->waiters))
                return;

        Waiter *waiter, *next;
        TAILQ_FOREACH_SAFE(waiter, &question->waiters, link, next)
                question_tell(question, waiter_leave(waiter));
        question_free(question);
}

static Question *question_find(const Questions *questions, const Asking *asking) {
        Question *question;
        TAILQ_FOREACH(question, &questions->all, link)
                if (question->kind == asking->kind && streq(question->subject, asking->subject))
                        return question;
        return NULL;
}

static int make_room(Questions *questions, Error *error) {
        if (questions->count < LIMIT_MCP_QUESTIONS)
                return 0;
        Question *question;
        TAILQ_FOREACH(question, &questions->all, link)
                if (!question->pending) {
                        question_free(question);
                        return 0;
                }
        return error_set(error, EDQUOT, "Wait for their answers.", "%d requests are already waiting",
                         LIMIT_MCP_QUESTIONS);
}

static int question_open(Questions *questions, McpCall *call, const Asking *asking, Error *error) {
        int r = make_room(questions, error);
        if (r < 0)
                return r;

        Question *question = xnew(Question);
        *question = (Question){ .questions = questions,
                                .kind = asking->kind,
                                .subject = xstrdup(asking->subject),
                                .params = json_incref(asking->params) };
        TAILQ_INIT(&question->waiters);
        TAILQ_INSERT_TAIL(&questions->all, question, link);
        questions->count++;

        /* No time-out here: the host lets a request expire. */
        question->pending = uplink_call(questions->uplink, asking->kind->method, json_incref(asking->params), 0,
                                        on_answer, question, error);
        if (!question->pending) {
                question_free(question);
                return error_negative(error->code);
        }
        waiter_add(question, call, asking->wait_seconds);
        return 0;
}

int questions_ask(Questions *questions, McpCall *call, const Asking *asking, Error *error) {
        Question *question = question_find(questions, asking);
        if (!question)
                return question_open(questions, call, asking, error);

        if (question->pending) {
                waiter_add(question, call, asking->wait_seconds);
        } else {
                question_tell(question, call);
                question_free(question);
        }
        return 0;
}

Questions *questions_new(Uplink *uplink, uint64_t progress_ms) {
        Questions *questions = xnew(Questions);
        *questions = (Questions){ .uplink = uplink, .progress_ms = progress_ms };
        TAILQ_INIT(&questions->all);
        return questions;
}

void questions_free(Questions *questions) {
        if (!questions)
                return;
        Question *question, *next;
        TAILQ_FOREACH_SAFE(question, &questions->all, link, next)
                question_free(question);
        free(questions);
}
