/* What a client sends on sbxd's socket, up to the handlers: lines, batches, cancellations, and the parameters of every
 * real method. No handler runs, since those start VMs and programs. Whatever comes back must be JSON-RPC, and once the
 * client has sent everything, the connection must close with no call left over. */
#include <assert.h>
#include <event2/buffer.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/api/api.h"

#define TURNS_MAX 1000000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static RpcPeer *peer;
static RpcCall *waiting[LIMIT_CALLS_PER_CONNECTION];
static size_t n_waiting;

static void on_cancel(RpcCall *call, void *userdata) {
        *(RpcCall **)userdata = NULL;
        rpc_call_fail(call, &(Error){ .code = ECANCELED, .message = "cancelled" });
}

/* Calls on a sandbox wait, so that they can be cancelled and can hold up a batch. */
static int dispatch(RpcCall *call, const void *params, json_t **result, Error *error) {
        if (!(rpc_call_method(call)->flags & ON_SANDBOX) || n_waiting == N_ELEMENTS(waiting)) {
                *result = json_incref(rpc_call_params(call));
                return 0;
        }
        const char *name = ((const Target *)params)->sandbox;
        assert(!name || name_is_valid(name));
        waiting[n_waiting] = call;
        rpc_call_on_cancel(call, on_cancel, &waiting[n_waiting++]);
        return RPC_LATER;
}

static void answer_waiting(void) {
        while (n_waiting > 0)
                if (waiting[--n_waiting])
                        rpc_call_reply(waiting[n_waiting], NULL);
}

static void on_closed(RpcPeer *closed, const Error *why) {
        rpc_peer_free(ptr_move(&peer));
}

static void check_answer(const json_t *answer) {
        const json_t *error = json_object_get(answer, "error");
        assert(streq(json_get_string(answer, "jsonrpc"), "2.0") && json_object_get(answer, "id"));
        assert(!error != !json_object_get(answer, "result"));
        assert(!error ||
               (json_get_string(error, "message") && json_get_string(json_object_get(error, "data"), "kind")));
}

static void check_lines(struct evbuffer *answers) {
        size_t length;
        for (char *line; (line = evbuffer_readln(answers, &length, EVBUFFER_EOL_LF)); free(line)) {
                json_auto_t *message = json_loadb(line, length, 0, NULL);
                if (json_array_size(message) == 0)
                        check_answer(message);
                for (size_t i = 0; i < json_array_size(message); i++)
                        check_answer(json_array_get(message, i));
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        static const RpcPeerSpec spec = {
                .tables = api_tables, .server_only = true, .dispatch = dispatch, .closed = on_closed
        };
        int ends[2];
        signal(SIGPIPE, SIG_IGN);
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
                abort();
        scoped_fd client = ends[0];
        struct event_base *base = must(event_base_new());
        struct evbuffer *answers = must(evbuffer_new());
        peer = rpc_peer_new(base, ends[1], &spec, NULL);

        size_t step = 1 + size / (1 + size % 5);
        for (size_t sent = 0, turns = 0; peer; turns++) {
                assert(turns < TURNS_MAX);
                ssize_t n = sent < size ? write(client, data + sent, MIN(step, size - sent)) : 0;
                if (n == 0) {
                        shutdown(client, SHUT_WR);
                        answer_waiting();
                }
                sent += (size_t)MAX(n, 0);
                event_base_loop(base, EVLOOP_NONBLOCK);
                while (evbuffer_read(answers, client, -1) > 0)
                        check_lines(answers);
        }
        for (; n_waiting > 0; n_waiting--)
                assert(!waiting[n_waiting - 1]);

        evbuffer_free(answers);
        event_base_free(base);
        return 0;
}
