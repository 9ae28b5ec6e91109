/* secret.* */
#include "daemon/core/secret.h"
#include "daemon/api/api.h"

#define TTL_MAX_MS (UINT64_C(30) * 24 * 3600 * 1000)

typedef struct OAuth {
        const char *token_url, *client_id, *client_secret, *refresh_token, *scope;
        const char *code, *code_verifier, *redirect_uri, *state;
        bool json;
        json_t *claims;
} OAuth;

typedef struct OnSecret {
        Target target;
        SecretSpec spec;
        OAuth oauth;
} OnSecret;

static const RpcField claim_key = { .type = RPC_STRING, .min = 1, .max = LIMIT_CLAIM_BYTES };
static const RpcField claim = { .type = RPC_LIST, .min = 1, .max = LIMIT_CLAIMS, .item = &claim_key };

static const RpcField oauth_fields[] = {
        { "token_url", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, token_url), "The issuer's token endpoint.", 1,
          LIMIT_URL_BYTES },
        { "client_id", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, client_id), "The client.", 1, LIMIT_URL_BYTES },
        { "client_secret", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, client_secret), "Its secret.", 1,
          LIMIT_URL_BYTES },
        { "refresh_token", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, refresh_token), "The token.", 1,
          LIMIT_SECRET_BYTES },
        { "scope", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, scope), "The scope to ask for.", 1, LIMIT_URL_BYTES },
        { "code", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, code), "Or an authorization code, which is traded at once.",
          1, LIMIT_SECRET_BYTES },
        { "code_verifier", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, code_verifier), "The code's PKCE proof.", 1, 128 },
        { "redirect_uri", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, redirect_uri), "Where the code was sent.", 1,
          LIMIT_URL_BYTES },
        { "state", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, state), "For an issuer that wants it again.", 1,
          LIMIT_URL_BYTES },
        { "json", RPC_BOOL, RPC_OPTIONAL, offsetof(OAuth, json), "The issuer takes JSON in place of a form." },
        { "claims", RPC_MAP, RPC_OPTIONAL, offsetof(OAuth, claims),
          "Variables for sandboxes, each with the keys that lead to its value in the code's ID token.", 0, LIMIT_CLAIMS,
          .item = &claim },
        { 0 },
};

static const RpcField host = { .type = RPC_STRING, .min = 1, .max = LIMIT_RULE_BYTES };

#define NAME_FIELD                                                                          \
        {                                                                                   \
                "name", RPC_STRING, RPC_REQUIRED, offsetof(OnSecret, spec.name),            \
                        "The variable that holds its placeholder.", 1, LIMIT_ENV_NAME_BYTES \
        }
#define SPEC(member) RPC_OPTIONAL, offsetof(OnSecret, spec.member)

static const RpcField set_fields[] = {
        NAME_FIELD,
        { "value", RPC_STRING, SPEC(value), "The value itself.", 1, LIMIT_SECRET_BYTES },
        { "command", RPC_STRING, SPEC(command), "Or a shell command that prints it, run as the caller.", 1,
          LIMIT_SECRET_BYTES },
        { "oauth", RPC_OBJECT, RPC_OPTIONAL, offsetof(OnSecret, oauth),
          "Or how to refresh it: `token_url`, `client_id`, `refresh_token`, and perhaps `client_secret`, `scope` and "
          "`json`. To sign in, give `code`, `code_verifier` and `redirect_uri` in place of the refresh token, and perhaps "
          "`state` and `claims`.",
          .fields = oauth_fields },
        { "ttl", RPC_DURATION, SPEC(ttl_ms), "How long a command's output holds. Default: 5m.", 1000, TTL_MAX_MS },
        { "hosts", RPC_LIST, SPEC(hosts), "Where it may be sent. Default: as before, or a well-known name's.", 0,
          LIMIT_SECRET_HOSTS, .item = &host },
        { "lan", RPC_TRISTATE, SPEC(lan), "Its hosts may have private addresses." },
        { "issued_tokens", RPC_TRISTATE, SPEC(issued_tokens), "Its hosts also accept tokens that they have issued." },
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox),
          "The value is this sandbox's own, and is given to it." },
        { 0 },
};

static json_t *oauth_pack(const OAuth *given) {
        json_t *oauth =
                json_pack("{ss ss ss* ss* ss* so*}", "token_url", given->token_url, "client_id", given->client_id,
                          "client_secret", given->client_secret, "refresh_token", given->refresh_token, "scope",
                          given->scope, "json", given->json ? json_true() : NULL);
        if (given->code)
                json_object_update_new(oauth, json_pack("{ss ss* ss* ss* sO*}", "code", given->code, "code_verifier",
                                                        given->code_verifier, "redirect_uri", given->redirect_uri,
                                                        "state", given->state, "claims", given->claims));
        return oauth;
}

static int set(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnSecret *wanted = params;
        const OAuth *given = &wanted->oauth;
        if (given->token_url && !given->refresh_token == !given->code)
                return error_set(error, EINVAL, NULL, "oauth needs exactly one of refresh_token and code");

        json_auto_t *oauth = given->token_url ? oauth_pack(given) : NULL;
        SecretSpec spec = wanted->spec;
        spec.oauth = oauth;
        Client *client = api_client(call);
        if (given->code)
                return secret_sign_in(client->daemon, &client->owner, api_sandbox(), &spec, result, error);
        return secret_set(client->daemon, client->owner.uid, api_sandbox(), &spec, result, error);
}

static const RpcField remove_fields[] = {
        NAME_FIELD,
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox),
          "Remove this sandbox's own value, and take the secret from it." },
        { 0 },
};

static int remove_secret(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return secret_remove(client->daemon, client->owner.uid, api_sandbox(), ((const OnSecret *)params)->spec.name,
                             error);
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        *result = secret_list(client->daemon, client->owner.uid);
        return 0;
}

const RpcMethod secret_methods[] = {
        { "secret.set", set, set_fields, sizeof(OnSecret),
          "Sets a secret. Running sandboxes use it from their next request.", "The secret, without its value.",
          ON_SANDBOX },
        { "secret.remove", remove_secret, remove_fields, sizeof(OnSecret),
          "Removes a secret, and with it the way to its hosts.", "Nothing.", ON_SANDBOX },
        { "secret.list", list, NULL, 0, "Lists the caller's secrets.", "A list of secrets, without their values." },
        { 0 },
};
