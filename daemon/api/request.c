/* request.* */
#include "daemon/core/request.h"
#include "daemon/api/api.h"

static const RpcField list_fields[] = {
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox), "Only those of this sandbox." },
        { 0 },
};

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        *result = request_list(client->daemon, client->owner.uid, api_sandbox());
        return 0;
}

typedef struct Decide {
        const char *id, *decision;
        Answer answer;
} Decide;

static const RpcField answer_fields[] = {
        { "id", RPC_STRING, RPC_REQUIRED, offsetof(Decide, id), "The request's id.", 1, 64 },
        { "decision", RPC_STRING, RPC_REQUIRED, offsetof(Decide, decision), "The answer.",
          .choices = (const char *const[]){ "allow", "deny", NULL } },
        { "read_only", RPC_BOOL, RPC_OPTIONAL, offsetof(Decide, answer.read_only), "Allow less than was asked for." },
        { "keep", RPC_BOOL, RPC_OPTIONAL, offsetof(Decide, answer.keep), "For every session, and after restarts." },
        { "always", RPC_BOOL, RPC_OPTIONAL, offsetof(Decide, answer.always),
          "Allow a host for all of the caller's sandboxes." },
        { "lan", RPC_BOOL, RPC_OPTIONAL, offsetof(Decide, answer.lan), "Allow a host to have a private address." },
        { "force", RPC_BOOL, RPC_OPTIONAL, offsetof(Decide, answer.force),
          "Allow a home folder, or one that holds keys." },
        { 0 },
};

static int answer(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Decide *decide = params;
        Client *client = api_client(call);
        Answer given = decide->answer;
        given.owner = &client->owner;
        given.allow = streq(decide->decision, "allow");
        return request_answer(client->daemon, decide->id, &given, result, error);
}

const RpcMethod request_methods[] = {
        { "request.list", list, list_fields, sizeof(Target),
          "Lists the requests that wait for the caller, oldest first.", "A list of requests.", ON_SANDBOX },
        { "request.answer", answer, answer_fields, sizeof(Decide),
          "Answers a request. The first answer wins; an approval that fails leaves it waiting.",
          "For an approved folder, `path` and `writable`, once it is mounted. For a host, `rule` and `scope`." },
        { 0 },
};
