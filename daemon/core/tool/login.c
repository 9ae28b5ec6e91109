#include "daemon/core/tool/login.h"

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/tool/registry.h"
#include "daemon/store/tools.h"

#define RETRY_MS 2000 /* a guest cannot make a token be refreshed more often */

/* Only one at a time for a server: a second use of a refresh token would log the user out. */
typedef struct Refresh {
        LIST_ENTRY(Refresh) link;
        uid_t owner;
        const char *name;
} Refresh;

static LIST_HEAD(, Refresh) refreshes;
static Condition refresh_ended;

static int remote_get(Daemon *daemon, uid_t owner, const char *name, json_t **server, Error *error) {
        int r = tool_server_get(daemon, owner, name, server, error);
        if (r < 0)
                return r;
        const char *url = json_string_value(tool_server_member(*server, "url"));
        if (!url)
                return error_set(error, EINVAL, "A command gets its tokens in variables or secrets.",
                                 "'%s' is not a remote server, so it has no login", name);
        return tool_url_check_private(url, error);
}

int tool_login_discover(Daemon *daemon, const Owner *owner, const char *name, const char *redirect_uri,
                        const char *client_id, json_t **found, Error *error) {
        json_auto_t *server = NULL;
        int r = remote_get(daemon, owner->uid, name, &server, error);
        if (r < 0)
                return r;
        return broker_order(daemon, owner, &(BrokerOrder){ "mcp.discover", ROUTE_TLS, 2 * LIMIT_SERVER_START_SECONDS },
                            json_pack("{s{sO} ss ss*}", "server", "url", tool_server_member(server, "url"),
                                      "redirect_uri", redirect_uri, "client_id", client_id),
                            found, error);
}

/* Gives the sealed login that follows from a grant and its answer. */
static int login_make(Daemon *daemon, const json_t *server, const json_t *grant, const json_t *tokens, json_t **sealed,
                      Error *error) {
        static const char *const spent[] = { "code", "code_verifier", "redirect_uri", "state" };
        const char *given = json_get_string(tokens, "access_token");
        scoped_free char *access = NULL;
        int r = secret_value_clean("the access token", given ? given : "", &access, error);
        if (r < 0)
                return r;

        json_t *oauth = json_deep_copy(grant);
        for (size_t i = 0; i < N_ELEMENTS(spent); i++)
                json_object_del(oauth, spent[i]);
        if (json_get_string(tokens, "refresh_token"))
                json_object_set(oauth, "refresh_token", json_object_get(tokens, "refresh_token"));
        /* With no way to renew it, a token is worth trying until the server turns it down. */
        uint64_t life_ms = json_object_get(oauth, "refresh_token") ? secret_token_life_ms(tokens) : INT64_MAX / 2;
        json_auto_t *login = json_pack("{so ss sI sI}", "oauth", oauth, "access_token", access, "expires_ms",
                                       (json_int_t)(now_realtime_ms() + life_ms), "refreshed_ms",
                                       (json_int_t)(json_object_get(grant, "code") ? 0 : now_realtime_ms()));
        *sealed = tool_server_seal(daemon, server, "login", login);
        return 0;
}

int tool_login(Daemon *daemon, const Owner *owner, const char *name, const json_t *oauth, json_t **description,
               Error *error) {
        json_auto_t *before = NULL, *server = NULL, *tokens = NULL, *sealed = NULL;
        int r = remote_get(daemon, owner->uid, name, &before, error);
        if (r == 0 && !starts_with(json_get_string(oauth, "token_url"), "https://"))
                r = error_set(error, EINVAL, NULL, "the token URL must begin with https://");
        if (r == 0)
                r = broker_refresh(daemon, owner, oauth, &tokens, error);
        if (r == 0)
                r = remote_get(daemon, owner->uid, name, &server, error);
        if (r == 0 && !json_equal(tool_server_member(before, "url"), tool_server_member(server, "url")))
                r = error_set(error, EBUSY, "Log in again.", "'%s' was given another URL meanwhile", name);
        if (r == 0)
                r = login_make(daemon, server, oauth, tokens, &sealed, error);
        if (r == 0)
                r = audit_record_for(daemon, owner->uid, NULL, &(AuditEntry){ "tool", "login", name, "allow", "user" },
                                     error);
        if (r < 0)
                return r;
        json_object_set(server, "login", sealed);
        json_object_set_new(json_object_get(server, "definition"), "oauth", json_true());
        return tool_server_replace(daemon, server, description, error);
}

/* Has no effect if the user has logged in again meanwhile. NULL logs them out. */
static int login_swap(Daemon *daemon, const json_t *server, json_t *sealed, Error *error) {
        json_t *row = json_copy((json_t *)server);
        json_object_set_new(row, "fresh", sealed ? json_incref(sealed) : json_null());
        int r = store_tool_login_swap(daemon->store, row, error);
        if (!sealed)
                tool_servers_changed(daemon, (uid_t)json_get_uint(server, "owner"));
        return r < 0 ? r : daemon_sync(daemon, error);
}

static int token_renew(Daemon *daemon, const Owner *owner, const json_t *server, const json_t *oauth, Error *error) {
        json_auto_t *tokens = NULL, *sealed = NULL;
        AuditEntry entry = { "tool", "refresh", tool_server_name(server), "allow", "sbxd" };
        if (!json_object_get(oauth, "refresh_token"))
                return login_swap(daemon, server, NULL, error);

        int r = audit_record_for(daemon, owner->uid, NULL, &entry, error);
        if (r == 0)
                r = broker_refresh(daemon, owner, oauth, &tokens, error);
        /* The issuer no longer knows the client or the token. Any other failure may pass. */
        if (r == -EACCES || (r < 0 && ends_with(error->message, ": invalid_grant"))) {
                entry.decision = "deny";
                entry.detail = error->message;
                audit_record_for(daemon, owner->uid, NULL, &entry, NULL);
                return login_swap(daemon, server, NULL, error);
        }
        if (r == 0)
                r = login_make(daemon, server, oauth, tokens, &sealed, error);
        return r < 0 ? r : login_swap(daemon, server, sealed, error);
}

static void pause_until(uint64_t deadline) {
        while (task_wait(&refresh_ended, deadline))
                continue;
}

static int refresh_lead(Daemon *daemon, const Owner *owner, const json_t *server, const json_t *login, Error *error) {
        Refresh refresh = { .owner = owner->uid, .name = tool_server_name(server) };
        LIST_INSERT_HEAD(&refreshes, &refresh, link);
        if (now_realtime_ms() - json_get_uint(login, "refreshed_ms") < RETRY_MS)
                pause_until(deadline_in(RETRY_MS));
        int r = token_renew(daemon, owner, server, json_object_get(login, "oauth"), error);
        if (r < 0)
                pause_until(deadline_in(RETRY_MS));
        LIST_REMOVE(&refresh, link);
        condition_wake(&refresh_ended);
        return r < 0 ? error_set(error, EIO, NULL, "cannot refresh the login: %.900s", error->message) : 0;
}

static bool is_refreshing(uid_t owner, const char *name) {
        const Refresh *refresh;
        LIST_FOREACH(refresh, &refreshes, link)
                if (refresh->owner == owner && streq(refresh->name, name))
                        return true;
        return false;
}

static int login_read(Daemon *daemon, uid_t owner, const char *name, json_t **server, json_t **login, Error *error) {
        int r = tool_server_get(daemon, owner, name, server, error);
        if (r == 0 && !json_get_string(*server, "login"))
                return tool_server_refuse_signed_out(*server, error);
        return r < 0 ? r : tool_server_unseal(daemon, *server, "login", login, error);
}

int tool_login_token(Daemon *daemon, const Owner *owner, const char *name, const char *rejected, char **token,
                     Error *error) {
        json_auto_t *server = NULL, *login = NULL, *server_after = NULL, *login_after = NULL;
        int r = login_read(daemon, owner->uid, name, &server, &login, error);
        if (r < 0)
                return r;
        if (now_realtime_ms() < json_get_uint(login, "expires_ms") &&
            !streq(json_get_string(login, "access_token"), rejected)) {
                *token = xstrdup(json_get_string(login, "access_token"));
                return 0;
        }

        if (!is_refreshing(owner->uid, name))
                r = refresh_lead(daemon, owner, server, login, error);
        while (is_refreshing(owner->uid, name))
                task_wait(&refresh_ended, 0);
        if (r == 0)
                r = login_read(daemon, owner->uid, name, &server_after, &login_after, error);
        if (r == 0 && json_equal(login, login_after))
                return error_set(error, EIO, NULL, "cannot refresh the login");
        if (r == 0)
                *token = xstrdup(json_get_string(login_after, "access_token"));
        return r;
}
