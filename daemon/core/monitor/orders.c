/* What the network gate must count, and for which hosts it need not. */
#include "daemon/core/agent/agent.h"
#include "daemon/core/monitor/private.h"
#include "daemon/core/network.h"
#include "proto/log.h"
#include "proto/rule.h"

#define ORDERS_TIMEOUT_MS 15000

/* A preset is no host, and is left out. */
static void host_add(json_t *hosts, const char *text, json_int_t until_ms) {
        HostPattern pattern;
        if (text && host_pattern_parse(text, &pattern, NULL) == 0)
                json_array_append_new(
                        hosts, json_pack("{ss si sI}", "host", pattern.host, "port", pattern.port, "until", until_ms));
}

static bool is_model_secret(const Sandbox *sandbox, const char *secret) {
        const char *name;
        json_t *definition;
        json_object_foreach(sandbox->daemon->config->agents, name, definition)
                if (json_object_get(json_object_get(definition, "secrets"), secret))
                        return true;
        const json_t *agents = json_object_get(sandbox->setup, "agents");
        for (size_t i = 0; i < json_array_size(agents); i++) {
                json_auto_t *own = agent_of(sandbox, json_string_value(json_array_get(agents, i)));
                if (json_object_get(json_object_get(own, "secrets"), secret))
                        return true;
        }
        return false;
}

/* Those that come with an agent, or with a secret that an agent signs in with. */
static json_t *model_hosts(const Sandbox *sandbox) {
        json_auto_t *rules = network_describe_rules(sandbox);
        json_t *hosts = json_array();
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const json_t *rule = json_array_get(rules, i);
                const char *secret = json_get_string(rule, "secret");
                if (json_get_string(rule, "agent") || (secret && is_model_secret(sandbox, secret)))
                        host_add(hosts, json_get_string(rule, "rule"), 0);
        }
        return hosts;
}

static json_t *remote_hosts(const Sandbox *sandbox) {
        json_auto_t *texts = remotes_of(sandbox);
        json_t *hosts = json_array();
        for (size_t i = 0; i < json_array_size(texts); i++)
                host_add(hosts, json_string_value(json_array_get(texts, i)), 0);
        return hosts;
}

void monitor_place_host(Monitor *monitor, const char *host, uint16_t port, Event *event) {
        json_auto_t *model = model_hosts(monitor->sandbox), *remote = remote_hosts(monitor->sandbox);
        event->model = rules_judge(model, host, port).rule;
        event->remote = rules_judge(remote, host, port).rule;
}

static json_t *left_out(const Tally *tally, const json_t *trigger, json_t *model, json_t *remote) {
        json_t *hosts = json_array(), *until;
        if (trigger_excepts(trigger, "model"))
                json_array_extend(hosts, model);
        if (trigger_excepts(trigger, "remote"))
                json_array_extend(hosts, remote);
        const char *target;
        json_object_foreach(tally_alert(tally) ? NULL : (json_t *)tally_passes(tally), target, until)
                host_add(hosts, target, json_integer_value(until));
        return hosts;
}

static json_t *orders_make(Monitor *monitor) {
        json_auto_t *model = model_hosts(monitor->sandbox), *remote = remote_hosts(monitor->sandbox);
        json_t *uploads = json_array();
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++) {
                const json_t *when = json_object_get(tallies.of[i].rule, "when");
                for (size_t j = 0; j < json_array_size(when); j++) {
                        const json_t *trigger = json_array_get(when, j);
                        /* The gate hands outside content on before sbxd hears of it, so it cannot wait for that. */
                        bool armed = streq(json_get_string(trigger, "after"), EVENT_OUTSIDE_CONTENT) ||
                                     tally_is_armed(&tallies.of[i], trigger, now_realtime_ms());
                        if (armed && streq(json_get_string(trigger, "event"), EVENT_UPLOAD))
                                json_array_append_new(uploads, left_out(&tallies.of[i], trigger, model, remote));
                }
        }
        return json_pack("{so sO}", "uploads", uploads, "model", model);
}

int monitor_tell_gate(Machine *machine, Error *error) {
        Monitor *monitor;
        int r = monitor_get(machine->sandbox, &monitor, error);
        if (r < 0)
                return r;
        if (!machine->gate)
                return error_set(error, ENOTCONN, NULL, "its gate is out of reach");

        json_auto_t *orders = orders_make(monitor);
        uint64_t telling = ++monitor->tellings;
        json_decref(ptr_move(&monitor->told));
        r = task_call(machine->gate, "monitor.set", json_incref(orders), -1, ORDERS_TIMEOUT_MS, NULL, error);
        if (r == -ENOSYS && !monitor->gate_is_old)
                log_warning("the monitor cannot see the network of %s until it is restarted", machine->sandbox->name);
        monitor->gate_is_old = r == -ENOSYS;
        if (r < 0 && r != -ENOSYS)
                return r;
        if (telling == monitor->tellings)
                monitor->told = ptr_move(&orders);
        alerts_announce(monitor);
        return 0;
}

int monitor_update_gate(Monitor *monitor, Error *error) {
        Sandbox *sandbox = monitor->sandbox;
        /* One that is starting has no network before it has been told. */
        if (!sandbox->machine || sandbox->machine->halted ||
            (sandbox->state == SANDBOX_STARTING && !sandbox->machine->gate))
                return 0;
        json_auto_t *orders = orders_make(monitor);
        return json_equal(orders, monitor->told) ? 0 : network_tell_gate(sandbox->machine, error);
}
