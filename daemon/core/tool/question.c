#include "daemon/core/tool/question.h"

#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/tool/registry.h"

static void details_free(void *details) {
        json_decref(details);
}

static json_t *describe(const Request *request) {
        return json_incref(request->details);
}

static int approve(Request *request, const Answer *answer, json_t **result, Error *error) {
        const char *server = json_get_string(request->details, "server");
        const char *tool = json_get_string(request->details, "tool");
        if (answer->read_only)
                return error_set(error, EINVAL, "Approve it as it is, or deny it.",
                                 "a tool call cannot be approved read-only");

        const char *scope = answer->always ? "always" : answer->keep ? "sandbox" : "once";
        int r = audit_record(
                request->sandbox,
                &(AuditEntry){ "tool", "request", request->target, "allow", "user", scope, request->session }, error);
        if (r == 0 && !streq(scope, "once"))
                r = tool_server_allow(request->sandbox, server, tool, answer->always, error);
        if (r == 0)
                *result = json_pack("{sb ss ss ss}", "granted", true, "server", server, "tool", tool, "scope", scope);
        return r;
}

static const RequestKind tool_kind = { "tool", approve, describe, details_free, .never_merged = true };

int tool_question_put(Sandbox *sandbox, const ToolQuestion *question, Request **request, Error *error) {
        /* With a part cut off, the user would approve what they have not seen. */
        if (strlen(question->arguments) > LIMIT_TOOL_QUESTION_BYTES)
                return error_set(error, EMSGSIZE, "Make them shorter, or ask the user to allow this tool.",
                                 "%s needs the user's approval, and its arguments are longer than the %d bytes that "
                                 "they can be shown",
                                 question->target, LIMIT_TOOL_QUESTION_BYTES);

        bool fresh;
        int r = request_enter(sandbox, &(Question){ &tool_kind, question->session, question->target, "call" }, request,
                              &fresh, error);
        if (r < 0)
                return r;
        (*request)->details = json_pack("{ss ss ss}", "server", question->server, "tool", question->tool, "arguments",
                                        question->arguments);
        request_announce(*request, question->target);
        return 0;
}
