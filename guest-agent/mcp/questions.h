/* Questions to the user, who may take longer than an agent lets a tool call run. A question therefore belongs to the
 * server and not to a call. It stays open when its calls are cancelled or give up, an equal call joins it, and an
 * answer that nobody waited for is kept for the next equal call. */
#pragma once

#include "guest-agent/mcp/uplink.h"
#include "proto/mcp/server.h"

typedef struct Questions Questions;

typedef struct QuestionKind {
        const char *method;
        /* Words for the model. `answer` is the method's result, and has `granted` set. */
        char *(*describe_grant)(const json_t *params, const json_t *answer);
        const char *refusal_advice;
} QuestionKind;

typedef struct Asking {
        const QuestionKind *kind;
        const char *subject; /* for the model; questions of one kind are equal if this is */
        json_t *params;      /* borrowed */
        uint64_t wait_seconds;
} Asking;

Questions *questions_new(Uplink *uplink, uint64_t progress_ms);
/* Withdraws those that are open. Their calls must have ended. */
void questions_free(Questions *questions);
/* Unless this fails, the call gets the answer, or after `wait_seconds` the news that there is none yet. */
int questions_ask(Questions *questions, McpCall *call, const Asking *asking, Error *error);
