/* The monitor of one sandbox: its stored state, which is read when it is first needed. */
#include "daemon/store/monitor.h"
#include "daemon/core/monitor/private.h"
#include "proto/log.h"

#define SAVE_GAP_MS 250

int monitor_save(Monitor *monitor, Error *error) {
        Sandbox *sandbox = monitor->sandbox;
        int r = sandbox->removed ? 0 : store_monitor_put(sandbox->daemon->store, sandbox->id, monitor->state, error);
        monitor->unsaved = r < 0;
        return r;
}

static void on_gap_over(evutil_socket_t fd, short what, void *userdata) {
        Monitor *monitor = userdata;
        if (monitor->unsaved)
                monitor_save_soon(monitor);
}

void monitor_save_soon(Monitor *monitor) {
        monitor->unsaved = true;
        if (evtimer_pending(monitor->save_gap, NULL))
                return;
        Error error;
        if (monitor_save(monitor, &error) < 0)
                log_error("%s: %s", monitor->sandbox->name, error.message);
        else
                timer_arm(monitor->save_gap, SAVE_GAP_MS);
}

Monitor *monitor_find(const Sandbox *sandbox) {
        Monitor *monitor;
        LIST_FOREACH(monitor, &sandbox->daemon->monitors, link)
                if (monitor->sandbox == sandbox)
                        break;
        return monitor;
}

int monitor_get(Sandbox *sandbox, Monitor **out, Error *error) {
        if ((*out = monitor_find(sandbox)))
                return 0;
        json_auto_t *state = NULL, *owner_actions = NULL;
        int r = store_monitor_get(sandbox->daemon->store, sandbox->id, &state, error);
        if (r == 0)
                r = store_monitor_actions_get(sandbox->daemon->store, sandbox->owner, &owner_actions, error);
        if (r < 0)
                return r;

        Monitor *monitor = *out = xnew(Monitor);
        *monitor = (Monitor){ .sandbox = sandbox,
                              .state = ptr_move(&state),
                              .owner_actions = ptr_move(&owner_actions),
                              .save_gap = must(evtimer_new(sandbox->daemon->base, on_gap_over, monitor)),
                              .sweeps = json_object(),
                              .announced = json_object() };
        LIST_INSERT_HEAD(&sandbox->daemon->monitors, monitor, link);
        return 0;
}

int monitor_inherit(Sandbox *clone, Sandbox *source, Error *error) {
        Monitor *heir, *model;
        int r = monitor_get(source, &model, error);
        if (r < 0 || (r = monitor_get(clone, &heir, error)) < 0)
                return r;
        json_decref(heir->state);
        heir->state = must(json_deep_copy(model->state));
        return monitor_save(heir, error);
}

void monitor_release(Sandbox *sandbox) {
        Monitor *monitor = monitor_find(sandbox);
        if (!monitor)
                return;
        LIST_REMOVE(monitor, link);
        event_free(monitor->save_gap);
        json_decref(monitor->state);
        json_decref(monitor->owner_actions);
        json_decref(monitor->sweeps);
        json_decref(monitor->announced);
        json_decref(monitor->told);
        free(monitor);
}

MonitorAction monitor_choose_action(const json_t *rule, const char *of_sandbox, const char *of_owner) {
        MonitorAction chosen = monitor_action_parse(of_sandbox ? of_sandbox
                                                    : of_owner ? of_owner
                                                               : json_get_string(rule, "action"));
        MonitorAction floor = monitor_action_parse(json_get_string(rule, "floor"));
        return MAX(chosen, floor);
}

Tallies monitor_tallies(Monitor *monitor) {
        Tallies tallies = { 0 };
        const json_t *own = json_object_get(monitor->state, "actions");
        const char *name;
        json_t *rule;
        json_object_foreach(json_object_get(monitor->sandbox->daemon->config->monitor, "rules"), name, rule)
                tallies.of[tallies.count++] = (Tally){
                        .name = name,
                        .rule = rule,
                        .action = monitor_choose_action(rule, json_get_string(own, name),
                                                        json_get_string(monitor->owner_actions, name)),
                        .counted = member_object(member_object(monitor->state, "rules"), name),
                        .seen = member_object(monitor->state, "seen"),
                };
        return tallies;
}

bool monitor_find_tally(Monitor *monitor, const char *rule, Tally *tally) {
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++)
                if (streq(tallies.of[i].name, rule)) {
                        *tally = tallies.of[i];
                        return true;
                }
        return false;
}

void monitor_remember(Monitor *monitor, const Event *event) {
        json_t *seen = member_object(monitor->state, "seen");
        uint64_t last = MAX(json_get_uint(seen, event->kind), event->time_ms);
        json_object_set_new(seen, event->kind, json_integer((json_int_t)last));
        chain_add(member_object(monitor->state, "history"), event);
}
