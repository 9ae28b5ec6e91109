/* Methods about sbxd itself and about the connection. */
#include "daemon/api/api.h"
#include "daemon/core/broker.h"
#include "daemon/core/image/build.h"
#include "daemon/core/power/quota-settings.h"
#include "daemon/core/reload.h"
#include "daemon/core/spare/spare.h"
#include "daemon/core/trust.h"
#include "daemon/host/doctor.h"
#include "proto/rule.h"

typedef struct Hello {
        uint64_t version;
        const char *client;
} Hello;

static const RpcField hello_fields[] = {
        { "version", RPC_UINT, RPC_OPTIONAL, offsetof(Hello, version),
          "The newest protocol version that the client speaks. Default: 1.", 1 },
        { "client", RPC_STRING, RPC_OPTIONAL, offsetof(Hello, client), "The client's name.", 0, 200 },
        { 0 },
};

static int hello(RpcCall *call, const void *params, json_t **result, Error *error) {
        uint64_t wanted = MAX(((const Hello *)params)->version, 1);
        *result = json_pack("{si ss}", "version", (int)MIN(wanted, PROTOCOL_VERSION), "daemon_version", SBX_VERSION);
        return 0;
}

static json_t *method_describe(const RpcMethod *method) {
        json_t *params = json_array();
        for (const RpcField *field = method->fields; field && field->name; field++)
                json_array_append_new(params, json_pack("{ss ss sb so}", "name", field->name, "description",
                                                        field->description, "required", field->presence == RPC_REQUIRED,
                                                        "schema", rpc_field_schema(field)));
        return json_pack("{ss ss ss so s{ss ss s{}}}", "name", method->name, "summary", method->summary,
                         "paramStructure", "by-name", "params", params, "result", "name", "result", "description",
                         method->result, "schema");
}

static int discover(RpcCall *call, const void *params, json_t **result, Error *error) {
        json_t *methods = json_array(), *limits = json_array();
        for (const RpcMethod *const *table = api_tables; *table; table++)
                for (const RpcMethod *method = *table; method->name; method++)
                        json_array_append_new(methods, method_describe(method));

#define LIMIT_DESCRIBE(name, value, description) \
        json_array_append_new(limits,            \
                              json_pack("{ss si ss}", "name", #name, "value", value, "description", description));
        LIMITS(LIMIT_DESCRIBE)
#undef LIMIT_DESCRIBE

        *result = json_pack("{ss s{ss so} so so}", "openrpc", "1.3.2", "info", "title", "sbxd", "version",
                            json_sprintf("%d", PROTOCOL_VERSION), "methods", methods, "x-limits", limits);
        return 0;
}

typedef struct Doctor {
        const char *host;
} Doctor;

static const RpcField doctor_fields[] = {
        { "host", RPC_STRING, RPC_OPTIONAL, offsetof(Doctor, host),
          "HOST or HOST:PORT. Checks, as the caller, each hop on the way there, and nothing else. Default port: 443.",
          1, LIMIT_RULE_BYTES },
        { 0 },
};

static void check_add(json_t *checks, const char *name, const char *status, const char *detail, const char *hint) {
        json_array_append_new(
                checks, json_pack("{ss ss ss ss}", "name", name, "status", status, "detail", detail, "hint", hint));
}

static void check_quotas(const Config *config, json_t *checks) {
        const char *user;
        json_t *quota;
        json_object_foreach(quotas_unknown(config), user, quota) {
                scoped_free char *detail = xasprintf("quotas.users.%s named no account when it was read", user);
                check_add(checks, "quotas", "warning", detail, "Correct or remove the entry, and run `sbxctl reload`.");
        }
}

static void check_spare(const Daemon *daemon, json_t *checks) {
        json_auto_t *spare = spare_describe(daemon);
        const char *state = json_get_string(spare, "state");
        check_add(checks, "spare", "ok",
                  state                     ? state
                  : spare_is_wanted(daemon) ? "none until after the next start"
                                            : "turned off",
                  "");
}

static json_t *check_this_host(Client *client) {
        Daemon *daemon = client->daemon;
        ImageSource source = build_source(daemon->config, daemon->config->distribution);
        json_t *checks = off_loop(host_doctor(daemon->host, &source));
        if (daemon->kvm_is_broken)
                check_add(checks, "kvm-guest", "warning", "KVM is offered, but a guest came up only under emulation",
                          "sbxd's log says why. Restart sbxd to try KVM again.");

        const Trust *trust = daemon->trust;
        scoped_free char *count = xasprintf("%zu CAs", trust->n_certificates);
        if (trust->problem.code)
                check_add(checks, "trust", "failed", trust->problem.message, trust->problem.hint);
        else
                check_add(checks, "trust", "ok", count, "");
        check_spare(daemon, checks);
        if (client->owner.uid == 0)
                check_quotas(daemon->config, checks);
        broker_check(daemon, &client->owner, NULL, 0, checks);
        return checks;
}

static int doctor(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        const char *host = ((const Doctor *)params)->host;
        if (!host) {
                *result = json_pack("{so}", "checks", check_this_host(client));
                json_object_set_new(*result, "spare", spare_describe(client->daemon));
                return 0;
        }

        HostPattern target;
        if (host_pattern_parse(host, &target, NULL) < 0 || !host_is_valid(target.host))
                return error_set(error, EINVAL, "Write it like example.com or example.com:8443.", "'%s' is not a host",
                                 host);
        json_t *checks = must(json_array());
        broker_check(client->daemon, &client->owner, target.host, target.port ? target.port : 443, checks);
        *result = json_pack("{so}", "checks", checks);
        return 0;
}

static int status(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = json_pack("{so}", "spare", spare_describe(api_client(call)->daemon));
        return 0;
}

static int reload_settings(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        if (client->owner.uid != 0)
                return error_set(error, EACCES, "Run it with sudo.", "only root can reload the settings");

        json_t *needs_restart = NULL;
        int r = reload(client->daemon, &needs_restart, error);
        if (r == 0)
                *result = json_pack("{so}", "needs_restart", needs_restart);
        return r;
}

typedef struct Subscribe {
        const char *sandbox;
        json_t *types;
} Subscribe;

static const RpcField event_type = { .type = RPC_STRING, .choices = event_types };

static const RpcField subscribe_fields[] = {
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Subscribe, sandbox),
          "Only the events of the sandbox of this name." },
        { "types", RPC_LIST, RPC_OPTIONAL, offsetof(Subscribe, types), "Only events of these types. Default: all.", 0,
          64, .item = &event_type },
        { 0 },
};

static bool filter_passes(const json_t *filter, const json_t *event) {
        const char *sandbox = json_get_string(filter, "sandbox");
        if (sandbox && !streq(sandbox, json_get_string(event, "sandbox")))
                return false;

        const json_t *types = json_object_get(filter, "types");
        for (size_t i = 0; i < json_array_size(types); i++)
                if (json_equal(json_array_get(types, i), json_object_get(event, "type")))
                        return true;
        return !json_is_array(types);
}

static void deliver(Subscriber *subscriber, json_t *event) {
        Client *client = (Client *)((char *)subscriber - offsetof(Client, subscriber));
        if (!client->peer || !filter_passes(client->event_filter, event))
                return;

        /* Dropping the client tells it that it has missed something. Dropping the event would not. */
        if (rpc_peer_unsent_bytes(client->peer) > LIMIT_UNREAD_EVENT_BYTES)
                rpc_peer_abort(client->peer, &(Error){ .code = EDQUOT, .message = "it does not read its events" });
        else
                rpc_notify(client->peer, "event", json_incref(event));
}

static int subscribe(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        json_decref(client->event_filter);
        client->event_filter = json_incref(rpc_call_params(call));
        client->subscriber.owner = client->owner.uid;
        client->subscriber.deliver = deliver;
        events_subscribe(client->daemon, &client->subscriber);
        return 0;
}

static int unsubscribe(RpcCall *call, const void *params, json_t **result, Error *error) {
        events_unsubscribe(&api_client(call)->subscriber);
        return 0;
}

const RpcMethod daemon_methods[] = {
        { "hello", hello, hello_fields, sizeof(Hello), "Agrees on a protocol version. Without it, version 1 holds.",
          "`version` and `daemon_version`." },
        { "rpc.discover", discover, NULL, 0, "Describes the protocol.",
          "An OpenRPC document, with the limits under `x-limits`." },
        { "daemon.doctor", doctor, doctor_fields, sizeof(Doctor),
          "Checks what the host has and lacks, or the way to another.",
          "`checks`, each with `name`, `status` (`ok`, `warning` or `failed`), `detail` and `hint`. Without `host`, also `spare`." },
        { "daemon.status", status, NULL, 0, "Tells what sbxd keeps ready.",
          "`spare`: null, or the spare VM's `state`, which is `booting` or `ready`." },
        { "daemon.reload", reload_settings, NULL, 0,
          "Reads the administrator's settings and CAs again. Only for root. After an error the old ones stay.",
          "`needs_restart`: the changed keys that take effect only when sbxd starts." },
        { "events.subscribe", subscribe, subscribe_fields, sizeof(Subscribe),
          "Sends the caller's events as `event` notifications. Replaces an earlier subscription.", "Nothing." },
        { "events.unsubscribe", unsubscribe, NULL, 0, "Ends the subscription.", "Nothing." },
        { 0 },
};
