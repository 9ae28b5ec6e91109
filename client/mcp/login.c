/* `sbxctl mcp login`. sbxd finds the issuer and trades the code, so no token passes through this process. */
#include <string.h>
#include <unistd.h>

#include "client/mcp/commands.h"
#include "client/personal/browser.h"
#include "client/personal/encoding.h"
#include "client/personal/sign-in.h"
#include "client/print.h"
#include "client/secret-input.h"

/* Many issuers want the very port that was registered, so it is chosen before that. */
static int redirect_choose(const Invocation *invocation, char **redirect_uri, Error *error) {
        const char *given = option_value(invocation, "port");
        unsigned long number = given && !given[strspn(given, "0123456789")] ? strtoul(given, NULL, 10) : 0;
        if (given && (number == 0 || number > UINT16_MAX))
                return error_usage(error, NULL, "--port must be a number from 1 to %d", UINT16_MAX);

        uint16_t port = (uint16_t)number;
        scoped_fd trial = given ? -1 : browser_listen(&port, error);
        if (!given && trial < 0)
                return trial;
        *redirect_uri = xasprintf("http://127.0.0.1:%u/callback", port);
        return 0;
}

static int client_secret_read(const Invocation *invocation, char **secret, Error *error) {
        if (!option_given(invocation, "client-secret"))
                return 0;
        if (!option_given(invocation, "client-id"))
                return error_usage(error, NULL, "--client-secret needs --client-id");
        if (option_given(invocation, "paste") && !isatty(STDIN_FILENO))
                return error_usage(error, NULL, "--client-secret and --paste together need a terminal");

        scoped_free char *text = NULL;
        int r = secret_input_read("Client secret", &text, error);
        if (r < 0)
                return r;
        *secret = trimmed_copy(text, strlen(text));
        return **secret ? 0 : error_set(error, EINVAL, NULL, "the client's secret is empty");
}

static int code_obtain(const Invocation *invocation, const json_t *found, const char *redirect_uri, json_t **oauth,
                       Error *error) {
        json_auto_t *parameters = json_pack("{ss}", "resource", text_of(found, "resource"));
        const char *scope = option_value(invocation, "scope");
        Issuer issuer = { .authorize_url = text_of(found, "authorize_url"),
                          .token_url = text_of(found, "token_url"),
                          .client_id = text_of(found, "client_id"),
                          .scope = scope ? scope : json_get_string(found, "scope"),
                          .redirect_uri = redirect_uri,
                          .parameters = parameters,
                          .name = text_of(found, "issuer"),
                          .names_itself = json_get_bool(found, "issuer_in_redirect") };
        int r = sign_in(&issuer, option_given(invocation, "paste"), oauth, error);
        return r < 0 ? r : json_object_update(*oauth, parameters);
}

int command_mcp_login(Invocation *invocation, Error *error) {
        const char *name = invocation->operands[0];
        scoped_free char *redirect_uri = NULL, *secret = NULL;
        json_auto_t *found = NULL, *oauth = NULL;
        int r = redirect_choose(invocation, &redirect_uri, error);
        if (r < 0 || (r = client_secret_read(invocation, &secret, error)) < 0)
                return r;

        json_t *params = json_pack("{ss ss ss*}", "name", name, "redirect_uri", redirect_uri, "client_id",
                                   option_value(invocation, "client-id"));
        if (link_call(invocation->link, "mcp.discover", params, &found, error) < 0 ||
            code_obtain(invocation, found, redirect_uri, &oauth, error) < 0)
                return error_prefix(error, "cannot sign in to %s", name);
        json_object_update_new(
                oauth, json_pack("{ss*}", "client_secret", secret ? secret : json_get_string(found, "client_secret")));

        /* sbxd may have restarted while the user was away. */
        link_close(invocation->link);
        if (link_call(invocation->link, "mcp.login", json_pack("{ss sO}", "name", name, "oauth", oauth), NULL, error) <
            0)
                return error_prefix(error, "cannot sign in to %s", name);
        say("Signed in to %s. The tokens stay on this host.", name);
        return 0;
}
