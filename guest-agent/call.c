#include "guest-agent/call.h"

#include <signal.h>
#include <string.h>

#include "guest-agent/agent.h"
#include "proto/io.h"
#include "proto/rpc.h"

FILE *call_send(const char *method, json_t *params, Error *error) {
        json_auto_t *call = json_pack("{ss si ss so}", "jsonrpc", "2.0", "id", 1, "method", method, "params", params);
        scoped_free char *text = must(json_dumps(call, JSON_COMPACT));
        scoped_free char *line = xasprintf("%s\n", text);
        scoped_fd fd = unix_connect(AGENT_SOCKET, error);
        if (fd < 0) {
                error_format(error, error->code, "This command works only inside a sandbox.", "%s", error->message);
                return NULL;
        }

        /* A failure shows when the answer is read. */
        sighandler_t before = signal(SIGPIPE, SIG_IGN);
        write_all(fd, line, strlen(line));
        signal(SIGPIPE, before);
        return must(fdopen(fd_move(&fd), "r"));
}

int call_receive(FILE *connection, json_t **result, Error *error) {
        scoped_free char *line = NULL;
        size_t room = 0;
        ssize_t size = getline(&line, &room, connection);
        if (size <= 0)
                return error_set(error, ECONNRESET, "Too many sbx-agent commands may be waiting.",
                                 "the guest agent closed the connection");

        json_auto_t *reply = NULL;
        int r = rpc_parse(line, (size_t)size, &reply, error);
        if (r < 0)
                return r;
        if (json_object_get(reply, "error"))
                return rpc_error_from_json(json_object_get(reply, "error"), error);
        *result = json_incref(json_object_get(reply, "result"));
        return 0;
}
