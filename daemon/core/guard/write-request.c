/* A guest has tried to change a file that the host would run. Its guard has refused that and kept the content, and
 * writes it if the user approves the change that this request shows. */
#include "daemon/core/audit.h"
#include "daemon/core/guard/guard-private.h"
#include "daemon/core/request.h"

static json_t *describe(const Request *request) {
        return json_pack("{ss}", "change", (const char *)request->details);
}

static int approve(Request *request, const Answer *answer, json_t **result, Error *error) {
        if (answer->read_only || answer->keep || answer->always || answer->lan)
                return error_set(error, EINVAL, "Approve it without options, or deny it.",
                                 "a change to a protected file is approved once, as it is shown");

        AuditEntry entry = { "file", "write", request->target, "allow", "user", "a protected file" };
        int r = audit_record(request->sandbox, &entry, error);
        if (r == 0)
                *result = json_pack("{sb ss}", "granted", true, "changed", request->target);
        return r;
}

static const RequestKind write_kind = { "file", approve, describe, free, .never_merged = true };

int write_request(Sandbox *sandbox, const char *path, GuestText change, json_t **result, Error *error) {
        Question question = { &write_kind, 0, path, "write", { "" } };
        scoped(request_leave) Request *request = NULL;
        bool fresh = false;
        int r = request_enter(sandbox, &question, &request, &fresh, error);
        if (r < 0)
                return r;

        request->details = xstrdup(change.untrusted);
        request_announce(request, path);
        *result = json_pack("{sb}", "granted", request_await(request) != NULL);
        return 0;
}
