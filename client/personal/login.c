#include "client/personal/login.h"

#include "client/catalogue/catalogue.h"
#include "client/personal/agent-lookup.h"
#include "client/personal/sign-in.h"
#include "client/print.h"
#include "proto/limits.h"

#define URL_BYTES 2048

/* The `login` of an agent's definition. */
typedef struct Login {
        const char *secret;
        Issuer issuer;
} Login;

static const RpcField word = { .type = RPC_STRING, .min = 1, .max = URL_BYTES };
static const RpcField claim = { .type = RPC_LIST, .min = 1, .max = LIMIT_CLAIMS, .item = &word };

#define ISSUER(member) offsetof(Login, issuer.member)

static const RpcField login_fields[] = {
        { "secret", RPC_STRING, RPC_REQUIRED, offsetof(Login, secret), "Holds the tokens.", 1, LIMIT_ENV_NAME_BYTES },
        { "authorize_url", RPC_STRING, RPC_REQUIRED, ISSUER(authorize_url), "Where the user signs in.", 1, URL_BYTES },
        { "token_url", RPC_STRING, RPC_REQUIRED, ISSUER(token_url), "Where tokens are traded.", 1, URL_BYTES },
        { "client_id", RPC_STRING, RPC_REQUIRED, ISSUER(client_id), "The OAuth client.", 1, URL_BYTES },
        { "scope", RPC_STRING, RPC_OPTIONAL, ISSUER(scope), "What to ask for.", 1, URL_BYTES },
        { "redirect_uri", RPC_STRING, RPC_REQUIRED, ISSUER(redirect_uri), "Where the browser returns.", 1, URL_BYTES },
        { "paste_redirect_uri", RPC_STRING, RPC_OPTIONAL, ISSUER(paste_redirect_uri), "Shows the code.", 1, URL_BYTES },
        { "parameters", RPC_MAP, RPC_OPTIONAL, ISSUER(parameters), "More for authorize_url.", .item = &word },
        { "json", RPC_BOOL, RPC_OPTIONAL, ISSUER(json), "token_url takes JSON." },
        { "claims", RPC_MAP, RPC_OPTIONAL, ISSUER(claims), "Variables from the ID token.", 0, LIMIT_CLAIMS,
          .item = &claim },
        { 0 },
};

/* `login` borrows from *agent. */
static int login_find(const Invocation *invocation, json_t **agent, Login *login, Error *error) {
        const char *name = invocation->operands[0];
        json_auto_t *catalogue = NULL;
        int r = catalogue_load(invocation->link, &catalogue, error);
        if (r == 0)
                r = agent_lookup(invocation->link, catalogue, name, agent, error);
        if (r < 0)
                return r;

        const json_t *issuer = json_object_get(*agent, "issuer");
        if (!json_is_object(issuer))
                return error_set(error, EINVAL,
                                 "Give it a key with `sbxctl secret set`. `sbxctl agents` names its secrets.",
                                 "%s has no sign-in", name);
        return rpc_decode(login_fields, issuer, login, error) < 0 ? error_prefix(error, "the login of %s", name) : 0;
}

static int command_login(Invocation *invocation, Error *error) {
        const char *name = invocation->operands[0];
        json_auto_t *agent = NULL, *oauth = NULL, *secret = NULL;
        Login login = { 0 };
        int r = login_find(invocation, &agent, &login, error);
        if (r == 0 && json_get_bool(agent, "pinned"))
                r = error_set(error, EACCES, "`sbxctl agents` names the secret that the gateway takes.",
                              "the administrator has pinned %s to a gateway, so a subscription would not be used",
                              name);
        if (r == 0)
                r = sign_in(&login.issuer, option_given(invocation, "paste"), &oauth, error);
        if (r < 0)
                return r;

        /* sbxd may have restarted while the user was away. */
        link_close(invocation->link);
        json_t *params = json_pack("{ss sO sO* so*}", "name", login.secret, "oauth", oauth, "hosts",
                                   json_object_get(json_object_get(agent, "secret_hosts"), login.secret), "lan",
                                   option_given(invocation, "lan") ? json_true() : NULL);
        if (link_call(invocation->link, "secret.set", params, &secret, error) < 0)
                return error_prefix(error, "cannot sign in to %s", name);

        scoped_free char *hosts = texts_join(json_object_get(secret, "hosts"), ", ");
        say("Signed in. The tokens stay on this host as the secret %s, which is sent only to %s.", login.secret, hosts);
        say("Start the agent with `sbxctl run %s`.", name);
        return 0;
}

static int command_logout(Invocation *invocation, Error *error) {
        json_auto_t *agent = NULL;
        Login login = { 0 };
        int r = login_find(invocation, &agent, &login, error);
        if (r < 0)
                return r;

        r = link_call(invocation->link, "secret.remove", json_pack("{ss}", "name", login.secret), NULL, error);
        if (r == -ENOENT)
                return error_set(error, ENOENT, NULL, "you are not signed in to %s", invocation->operands[0]);
        if (r == 0)
                say("Removed the secret %s. The issuer was not told.", login.secret);
        return r;
}

static const Option login_options[] = {
        { "paste", 0, NULL, "Open no browser and no port: print the address, and read the answer from the input." },
        { "lan", 0, NULL, "The agent's hosts may have private addresses." },
        { 0 },
};

/* clang-format off */
const Command login_commands[] = {
        { "login", command_login, "AGENT [--paste] [--lan]", 1, 1, 0, { login_options },
          "Sign in to an agent's subscription, for all your sandboxes.",
          "The tokens stay on the host, as a secret that sbxd refreshes. This is a sign-in of its own, so the same agent\n"
          "on the host stays signed in." },
        { "logout", command_logout, "AGENT", 1, 1, 0, { NULL },
          "Remove the tokens of `sbxctl login`." },
        { 0 },
};
/* clang-format on */
