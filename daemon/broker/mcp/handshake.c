#include "daemon/broker/mcp/handshake.h"

#include "daemon/broker/mcp/exchange.h"
#include "daemon/broker/mcp/message.h"
#include "proto/mcp/revision.h"

#define PROBE_MS 3000 /* an older stdio server may ignore what it does not know */

static const char *revision_common(const char *const *ours, const json_t *theirs) {
        for (; *ours; ours++)
                for (size_t i = 0; i < json_array_size(theirs); i++)
                        if (streq(*ours, json_string_value(json_array_get(theirs, i))))
                                return *ours;
        return NULL;
}

static int no_common_revision(Error *error) {
        return error_set(error, EOPNOTSUPP, "A newer sbxd may.",
                         "the server speaks no revision of MCP that sbxd knows");
}

static int agree(Session *session, const json_t *result) {
        const json_t *tools = json_object_get(json_object_get(result, "capabilities"), "tools");
        session->announces = json_get_bool(tools, "listChanged");
        session->open = true;
        return 0;
}

/* Returns 0 with the session still not open if the server wants `initialize`. */
static int discover(Caller *caller, Session *session, Error *error) {
        json_auto_t *result = NULL, *refusal = NULL;
        session->stateless = true;
        session->revision = mcp_stateless_revisions[0];
        int r = exchange_run(caller, session, &(Request){ "server/discover" }, &result, &refusal, error);

        const json_t *offered = refusal_code(refusal) == MCP_UNSUPPORTED_REVISION
                                        ? json_object_get(json_object_get(refusal, "data"), "supported")
                                        : json_object_get(result, "supportedVersions");
        session->revision = result ? revision_common(mcp_stateless_revisions, offered) : NULL;
        session->stateless = session->revision;
        if (session->revision)
                return agree(session, result);
        if (json_array_size(offered) > 0 && !revision_common(mcp_handshake_revisions, offered))
                return no_common_revision(error);
        return refusal || r == -EPROTO ? 0 : r;
}

static int initialize(Caller *caller, Session *session, json_t **refusal, Error *error) {
        json_auto_t *result = NULL, *params = json_pack("{ss s{} so}", "protocolVersion", mcp_handshake_revisions[0],
                                                        "capabilities", "clientInfo", client_description());
        int r = exchange_run(caller, session, &(Request){ "initialize", params }, &result, refusal, error);
        if (r == -EPROTO && !session->process)
                return error_set(error, EPROTO, "Check the URL. The old HTTP+SSE transport is not supported.", "%s",
                                 error->message);
        if (r < 0)
                return r;

        json_auto_t *offered = json_pack("[O*]", json_object_get(result, "protocolVersion"));
        session->revision = revision_common(mcp_handshake_revisions, offered);
        if (!session->revision)
                return no_common_revision(error);
        json_auto_t *message = message_new(0, "notifications/initialized", NULL);
        r = session_send(session, caller, message, error);
        return r < 0 ? r : agree(session, result);
}

static int open_remote(Caller *caller, Session *session, Error *error) {
        json_auto_t *refusal = NULL;
        int r = discover(caller, session, error);
        return r < 0 || session->open ? r : initialize(caller, session, &refusal, error);
}

static int probe(Caller *caller, Session *session, Error *error) {
        uint64_t deadline = caller->deadline;
        caller->deadline = MIN(deadline, now_monotonic_ms() + PROBE_MS);
        int r = discover(caller, session, error);
        caller->deadline = deadline;
        return r;
}

/* Some older servers exit when the first thing that they read is not `initialize`. */
static int start_again(Caller *caller, Session *session, Error *error) {
        json_auto_t *refusal = NULL;
        process_stop(session->process);
        process_free(ptr_move(&session->process));
        session->revision = NULL;
        int r = process_start(caller, &session->hints, &session->process, error);
        return r < 0 ? r : initialize(caller, session, &refusal, error);
}

static int open_process(Caller *caller, Session *session, Error *error) {
        int r = process_start(caller, &session->hints, &session->process, error);
        if (r < 0)
                return r;

        json_auto_t *refusal = NULL;
        r = probe(caller, session, error);
        bool silent = r == -ETIMEDOUT;
        if (silent || (r == 0 && !session->open))
                r = initialize(caller, session, &refusal, error);
        /* It was only slow to start. */
        if (silent && refusal && discover(caller, session, &(Error){ 0 }) == 0 && session->open)
                return 0;
        return r == -ECONNRESET ? start_again(caller, session, error) : r;
}

int handshake(Caller *caller, Session **out, Error *error) {
        scoped(session_unref) Session *session = session_new();
        int r = (caller->server.url ? open_remote : open_process)(caller, session, error);
        if (r < 0)
                session_end(session, &caller->server, &caller->route);
        else
                *out = ptr_move(&session);
        return r;
}
