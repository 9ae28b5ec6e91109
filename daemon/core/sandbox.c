/* The sandbox object: its references, its lock and its row. */
#include "daemon/core/sandbox.h"

#include <stdio.h>

#include "daemon/core/audit.h"
#include "daemon/core/grant.h"
#include "daemon/core/monitor/monitor.h"
#include "daemon/core/network.h"
#include "daemon/core/port/port.h"
#include "daemon/core/secret.h"
#include "proto/log.h"

static void text_copy(char *target, size_t size, const char *text) {
        snprintf(target, size, "%s", text ? text : "");
}

Sandbox *sandbox_load(Daemon *daemon, const json_t *row) {
        Sandbox *sandbox = xnew(Sandbox);
        *sandbox = (Sandbox){
                .daemon = daemon,
                .references = 1,
                .network = network_new(),
                .owner = (uid_t)json_get_uint(row, "owner"),
                .payer = (uid_t)json_get_uint(row, "owner"),
                .created_ms = json_get_uint(row, "created"),
                .ephemeral = json_get_bool(row, "ephemeral"),
                .label = xstrdup(json_get_string(row, "label")),
                .env = json_incref(json_object_get(row, "env")),
                .setup = sandbox_setup_complete(json_object_get(row, "setup")),
                .resources = { json_get_uint(row, "cpus"), json_get_uint(row, "memory"), json_get_uint(row, "disk") },
                .image = xstrdup(json_get_string(row, "image")),
                .problem = xstrdup(json_get_string(row, "problem")),
        };
        text_copy(sandbox->id, sizeof(sandbox->id), json_get_string(row, "id"));
        text_copy(sandbox->name, sizeof(sandbox->name), json_get_string(row, "name"));
        TAILQ_INIT(&sandbox->grants);
        TAILQ_INIT(&sandbox->requests);
        TAILQ_INIT(&sandbox->sessions);
        TAILQ_INSERT_TAIL(&daemon->sandboxes, sandbox, link);
        return sandbox;
}

int sandbox_save(Sandbox *sandbox, Error *error) {
        return store_sandbox_put(
                sandbox->daemon->store,
                json_pack("{ss sI ss sI sb ss? sO sI sI sI ss? ss? sO}", "id", sandbox->id, "owner",
                          (json_int_t)sandbox->owner, "name", sandbox->name, "created", (json_int_t)sandbox->created_ms,
                          "ephemeral", sandbox->ephemeral, "label", sandbox->label, "env", sandbox->env, "cpus",
                          (json_int_t)sandbox->resources.cpus, "memory", (json_int_t)sandbox->resources.memory, "disk",
                          (json_int_t)sandbox->resources.disk, "image", sandbox->image, "problem", sandbox->problem,
                          "setup", sandbox->setup),
                error);
}

Sandbox *sandbox_ref(Sandbox *sandbox) {
        sandbox->references++;
        return sandbox;
}

void sandbox_unref(Sandbox *sandbox) {
        if (--sandbox->references > 0)
                return;
        event_clear(&sandbox->idle_timer);
        audit_flush_counts(sandbox);
        monitor_release(sandbox);
        network_free(sandbox->network);
        json_decref(sandbox->env);
        json_decref(sandbox->setup);
        free(sandbox->label);
        free(sandbox->image);
        free(sandbox->problem);
        free(sandbox);
}

static int refuse_unknown(const char *name, Error *error) {
        return error_set(error, ENOENT, "`sbxctl ls` lists your sandboxes.", "you have no sandbox named '%s'", name);
}

int sandbox_find(Daemon *daemon, uid_t owner, const char *name, Sandbox **out, Error *error) {
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == owner && streq(sandbox->name, name)) {
                        if (out)
                                *out = sandbox_ref(sandbox);
                        return 0;
                }
        return refuse_unknown(name, error);
}

int sandbox_forget(Sandbox *sandbox, Error *error) {
        int r = store_sandbox_delete(sandbox->daemon->store, sandbox->id, error);

        /* Gone from memory even so: a row that could not be deleted comes back as `missing`. */
        grants_forget(sandbox);
        secrets_forget(sandbox);
        ports_forget(sandbox);
        event_clear(&sandbox->idle_timer);
        sandbox->removed = true;
        TAILQ_REMOVE(&sandbox->daemon->sandboxes, sandbox, link);
        condition_wake(&sandbox->changed);
        sandbox_unref(sandbox);
        return r;
}

void sandbox_set_problem(Sandbox *sandbox, const char *problem) {
        if (streq(sandbox->problem, problem) || sandbox->removed)
                return;
        free(sandbox->problem);
        sandbox->problem = xstrdup(problem);

        Error error;
        if (sandbox_save(sandbox, &error) < 0)
                log_error("%s", error.message);
}

typedef struct Spawn {
        Sandbox *sandbox;
        void (*run)(Sandbox *sandbox);
} Spawn;

static void spawn_run(void *argument) {
        scoped_free Spawn *spawn = argument;
        spawn->run(spawn->sandbox);
        sandbox_unref(spawn->sandbox);
}

void sandbox_spawn(Sandbox *sandbox, void (*run)(Sandbox *sandbox)) {
        Spawn *spawn = xnew(Spawn);
        *spawn = (Spawn){ sandbox_ref(sandbox), run };
        task_start(spawn_run, spawn);
}

int sandbox_lock(Sandbox *sandbox, Sandbox **lock, Error *error) {
        while (sandbox->locked && !sandbox->removed)
                task_wait(&sandbox->changed, 0);
        if (sandbox->removed)
                return refuse_unknown(sandbox->name, error);
        sandbox->locked = true;
        *lock = sandbox_ref(sandbox);
        return 0;
}

void sandbox_unlock(Sandbox *sandbox) {
        sandbox->locked = false;
        condition_wake(&sandbox->changed);
        sandbox_unref(sandbox);
}
