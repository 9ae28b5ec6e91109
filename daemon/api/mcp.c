/* mcp.* */
#include "daemon/api/api.h"
#include "daemon/core/tool/listing.h"
#include "daemon/core/tool/login.h"
#include "daemon/core/tool/registry.h"
#include "proto/limits.h"

#define URL_BYTES LIMIT_URL_BYTES

typedef struct Login {
        const char *token_url, *client_id, *client_secret, *scope, *resource;
        const char *code, *code_verifier, *redirect_uri, *state;
        bool json;
} Login;

typedef struct OnServer {
        Target target;
        ToolServerSpec spec;
        json_t *patterns; /* only checked: the policy is read from the parameters as they are */
        const char *redirect_uri, *client_id;
        Login login;
} OnServer;

static const RpcField word = { .type = RPC_STRING };
static const RpcField secret_name = { .type = RPC_STRING, .min = 1, .max = LIMIT_ENV_NAME_BYTES };
static const RpcField header_value = { .type = RPC_STRING, .min = 1, .max = LIMIT_SECRET_BYTES };
static const RpcField pattern = { .type = RPC_STRING, .min = 1, .max = LIMIT_TOOL_NAME_BYTES };

#define NAME_FIELD \
        { "name", RPC_NAME, RPC_REQUIRED, offsetof(OnServer, spec.name), "The server's name." }
#define PATTERNS_FIELD(name, description)                                                                        \
        {                                                                                                        \
                name, RPC_LIST, RPC_OPTIONAL, offsetof(OnServer, patterns), description, 0, LIMIT_TOOL_PATTERNS, \
                        .item = &pattern                                                                         \
        }
#define POLICY_FIELDS                                                                           \
        PATTERNS_FIELD("allow", "Names and globs of tools that may be called without asking."), \
                PATTERNS_FIELD("deny", "Tools that are neither shown nor called."),             \
                PATTERNS_FIELD("ask", "Tools to ask about, as about those that no list matches.")
#define SPEC(member) RPC_OPTIONAL, offsetof(OnServer, spec.member)

static const char *name_of(const void *params) {
        return ((const OnServer *)params)->spec.name;
}

typedef __typeof__(((ToolServerSpec *)NULL)->header) Header;

static const RpcField header_fields[] = {
        { "name", RPC_STRING, RPC_REQUIRED, offsetof(Header, name), "The header's name.", 1, LIMIT_ENV_NAME_BYTES },
        { "secret", RPC_STRING, RPC_REQUIRED, offsetof(Header, secret), "The secret's.", 1, LIMIT_ENV_NAME_BYTES },
        { 0 },
};

static const RpcField add_fields[] = {
        NAME_FIELD,
        { "command", RPC_LIST, SPEC(command),
          "A stdio server: an absolute path and its arguments. It runs on the host as the caller.", 1,
          LIMIT_COMMAND_WORDS, .item = &word },
        { "env", RPC_ENV, SPEC(env), "The command's variables. They are stored sealed." },
        { "masked", RPC_LIST, SPEC(masked),
          "Variables of `env` to star out of what the server says, beyond those that are named like a token.", 0,
          LIMIT_ENV_VARIABLES, .item = &secret_name },
        { "secrets", RPC_LIST, SPEC(secrets), "Secrets of the caller's, whose values the command gets as variables.", 0,
          LIMIT_SANDBOX_SECRETS, .item = &secret_name },
        { "url", RPC_STRING, SPEC(url), "Or a Streamable HTTP server.", 1, URL_BYTES },
        { "headers", RPC_MAP, SPEC(headers), "Its headers. They are stored sealed.", 0, LIMIT_SANDBOX_SECRETS,
          .item = &header_value },
        { "header", RPC_OBJECT, SPEC(header),
          "A header `name` with the value of a `secret`. In Authorization, a value without a space follows `Bearer`.",
          .fields = header_fields },
        { "oauth", RPC_BOOL, SPEC(oauth), "It is not connected until mcp.login." },
        POLICY_FIELDS,
        { 0 },
};

static int add(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return tool_server_add(client->daemon, &client->owner, &((const OnServer *)params)->spec, rpc_call_params(call),
                               result, error);
}

static const RpcField name_fields[] = { NAME_FIELD, { 0 } };

static int remove_server(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return tool_server_remove(client->daemon, client->owner.uid, name_of(params), error);
}

static const RpcField list_fields[] = {
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox),
          "Only those that are enabled for this sandbox, each with its `sandbox_policy`." },
        { 0 },
};

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return tool_server_list(client->daemon, client->owner.uid, api_sandbox(), result, error);
}

static const RpcField enable_fields[] = { SANDBOX_FIELD, NAME_FIELD, POLICY_FIELDS, { 0 } };

static int enable(RpcCall *call, const void *params, json_t **result, Error *error) {
        return tool_server_enable(api_sandbox(), name_of(params), rpc_call_params(call), result, error);
}

static const RpcField disable_fields[] = { SANDBOX_FIELD, NAME_FIELD, { 0 } };

static int disable(RpcCall *call, const void *params, json_t **result, Error *error) {
        return tool_server_disable(api_sandbox(), name_of(params), error);
}

static int tools(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return tool_listing_of_server(client->daemon, &client->owner, name_of(params), result, error);
}

static const RpcField discover_fields[] = {
        NAME_FIELD,
        { "redirect_uri", RPC_STRING, RPC_REQUIRED, offsetof(OnServer, redirect_uri), "Where the code will be sent.", 1,
          URL_BYTES },
        { "client_id", RPC_STRING, RPC_OPTIONAL, offsetof(OnServer, client_id),
          "A client that the issuer knows. Default: register one.", 1, URL_BYTES },
        { 0 },
};

static int discover(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnServer *wanted = params;
        Client *client = api_client(call);
        return tool_login_discover(client->daemon, &client->owner, wanted->spec.name, wanted->redirect_uri,
                                   wanted->client_id, result, error);
}

#define LOGIN(member, presence, description) \
        { #member, RPC_STRING, presence, offsetof(Login, member), description, 1, LIMIT_SECRET_BYTES }

static const RpcField oauth_fields[] = {
        LOGIN(token_url, RPC_REQUIRED, "The issuer's token endpoint."),
        LOGIN(client_id, RPC_REQUIRED, "The client."),
        LOGIN(client_secret, RPC_OPTIONAL, "Its secret."),
        LOGIN(code, RPC_REQUIRED, "An authorization code, which is traded at once."),
        LOGIN(code_verifier, RPC_OPTIONAL, "The code's PKCE proof."),
        LOGIN(redirect_uri, RPC_OPTIONAL, "Where the code was sent."),
        LOGIN(state, RPC_OPTIONAL, "For an issuer that wants it again."),
        LOGIN(scope, RPC_OPTIONAL, "The scope to ask for."),
        LOGIN(resource, RPC_OPTIONAL, "The server that the tokens are for."),
        { "json", RPC_BOOL, RPC_OPTIONAL, offsetof(Login, json), "The issuer takes JSON in place of a form." },
        { 0 },
};

static const RpcField login_fields[] = {
        NAME_FIELD,
        { "oauth", RPC_OBJECT, RPC_REQUIRED, offsetof(OnServer, login),
          "`token_url`, `client_id`, `code`, `code_verifier` and `redirect_uri`, and perhaps `resource`, "
          "`client_secret`, `scope`, `state` and `json`.",
          .fields = oauth_fields },
        { 0 },
};

static int login(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return tool_login(client->daemon, &client->owner, name_of(params),
                          json_object_get(rpc_call_params(call), "oauth"), result, error);
}

const RpcMethod mcp_methods[] = {
        { "mcp.add", add, add_fields, sizeof(OnServer),
          "Adds an MCP server, or replaces the one of this name. No sandbox has a new one until it is enabled.",
          "The server, as mcp.list has it." },
        { "mcp.remove", remove_server, name_fields, sizeof(OnServer),
          "Removes an MCP server with its login, and ends its open calls.", "Nothing." },
        { "mcp.list", list, list_fields, sizeof(OnServer), "Lists the caller's MCP servers.",
          "A list of servers, each with `connected`, `problem`, `sandboxes`, and what it was added with. Of `env` and "
          "`headers` it has only the names.",
          ON_SANDBOX },
        { "mcp.enable", enable, enable_fields, sizeof(OnServer),
          "Gives a sandbox the tools of an MCP server. Each pattern moves into that list of the sandbox's own.",
          "The server, with `sandbox_policy`.", ON_SANDBOX },
        { "mcp.disable", disable, disable_fields, sizeof(OnServer),
          "Takes an MCP server from a sandbox, ends its open calls, and forgets the sandbox's lists.", "Nothing.",
          ON_SANDBOX },
        { "mcp.tools", tools, name_fields, sizeof(OnServer), "Starts or reaches an MCP server, and lists its tools.",
          "A list of tools as the server has them, each with its `decision`, and whether it can be `offered` to agents." },
        { "mcp.discover", discover, discover_fields, sizeof(OnServer),
          "Finds the OAuth issuer of a remote MCP server, and registers with it.",
          "`issuer`, `issuer_in_redirect`, `authorize_url`, `token_url`, `resource` and `client_id`, and perhaps "
          "`client_secret` and `scope`." },
        { "mcp.login", login, login_fields, sizeof(OnServer),
          "Trades a code for the tokens of a remote MCP server, which stay in sbxd.", "The server." },
        { 0 },
};
