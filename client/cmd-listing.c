/* Commands that show sandboxes. */
#include <inttypes.h>

#include "client/command.h"
#include "client/describe.h"
#include "client/hidden-files.h"
#include "client/lookup.h"
#include "client/port/port.h"
#include "client/power/power.h"
#include "client/print.h"
#include "client/snapshot/snapshot.h"
#include "proto/units.h"

static int command_ls(Invocation *invocation, Error *error) {
        json_auto_t *sandboxes = NULL, *table = json_array();
        int r = link_call(invocation->link, "sandbox.list", NULL, &sandboxes, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(sandboxes, false);
                return 0;
        }

        size_t i;
        json_t *sandbox;
        table_add(table, "NAME", "STATE", "CPU", "MEMORY", "DISK", "SESSIONS", "REQUESTS", "AGENTS", "WORKSPACE",
                  "LABEL", NULL);
        json_array_foreach(sandboxes, i, sandbox) {
                scoped_free char *sessions = xasprintf("%" PRIu64, json_get_uint(sandbox, "running_sessions"));
                scoped_free char *requests = xasprintf("%" PRIu64, json_get_uint(sandbox, "waiting_requests"));
                scoped_free char *agents = texts_join(json_object_get(sandbox, "agents"), ",");
                scoped_free char *workspace = xasprintf("%s%s", text_or_dash(sandbox, "workspace"),
                                                        workspace_is_copy(sandbox) ? " (copy)" : "");
                table_add(table, text_of(sandbox, "name"), text_of(sandbox, "state"), use_cpu_text(sandbox).text,
                          use_memory_text(sandbox).text, size_format(json_get_uint(sandbox, "disk_bytes")).text,
                          sessions, requests, *agents ? agents : "-", workspace, text_of(sandbox, "label"), NULL);
        }
        table_print(table, "", true);
        if (json_get_bool(json_array_get(sandboxes, 0), "host_disk_full"))
                say("The host's disk is full. Sandboxes cannot start or write to their disks until it has room.");
        return 0;
}

static void add_if_set(json_t *table, const char *title, const json_t *sandbox, const char *key) {
        if (*text_of(sandbox, key))
                table_add(table, title, text_of(sandbox, key), NULL);
}

static void add_list(json_t *table, const char *title, const json_t *sandbox, const char *key) {
        scoped_free char *words = texts_join(json_object_get(sandbox, key), ", ");
        if (*words)
                table_add(table, title, words, NULL);
}

static void add_setup(json_t *table, const json_t *sandbox) {
        add_if_set(table, "Image:", sandbox, "image");
        if (json_get_bool(sandbox, "image_outdated"))
                table_add(table, "Next image:", "its next start sets its root disk aside, and keeps its home", NULL);
        add_if_set(table, "Distribution:", sandbox, "distribution");
        add_if_set(table, "Init:", sandbox, "init");
        add_list(table, "Agents:", sandbox, "agents");
        add_list(table, "Tools:", sandbox, "tools");
        add_list(table, "Packages:", sandbox, "packages");
        if (*text_of(sandbox, "setup_script"))
                table_add(table, "Set-up script:", "yes; --json shows it", NULL);
        add_list(table, "Shared caches:", sandbox, "caches");
        add_list(table, "Local folders:", sandbox, "local");
        table_add(table, "Guard:", json_get_bool(sandbox, "guard") ? "on" : "off", NULL);
        add_list(table, "Also hides:", sandbox, "hide");
        add_list(table, "Does not hide:", sandbox, "unhide");
        if (json_is_false(json_object_get(sandbox, "host_config")))
                table_add(table, "Your set-up:", "is not copied in", NULL);
}

static const char *network_words(const json_t *sandbox) {
        if (json_get_bool(sandbox, "offline"))
                return "offline, whatever its rules and secrets say";
        return json_get_bool(sandbox, "ask") ? "by its rules; asks about other hosts" : "by its rules only";
}

static void print_facts(const json_t *sandbox) {
        json_auto_t *table = json_array();
        scoped_free char *cpus = xasprintf("%" PRIu64, json_get_uint(sandbox, "cpus"));
        scoped_free char *disk = xasprintf("%s used (root %s, home %s%s), each up to %s",
                                           size_format(json_get_uint(sandbox, "disk_bytes")).text,
                                           size_format(json_get_uint(sandbox, "root_disk_bytes")).text,
                                           size_format(json_get_uint(sandbox, "home_disk_bytes")).text,
                                           json_get_uint(sandbox, "snapshot_bytes") ? ", and snapshots" : "",
                                           size_format(json_get_uint(sandbox, "disk_limit_bytes")).text);
        scoped_free char *requests =
                xasprintf("%" PRIu64 " waiting; see `sbxctl requests`", json_get_uint(sandbox, "waiting_requests"));

        add_if_set(table, "Name:", sandbox, "name");
        add_if_set(table, "Label:", sandbox, "label");
        add_if_set(table, "State:", sandbox, "state");
        add_if_set(table, "Problem:", sandbox, "problem");
        add_if_set(table, "Created:", sandbox, "created");
        add_if_set(table, "Cloned from:", sandbox, "cloned_from");
        add_setup(table, sandbox);
        add_if_set(table, "Runs under:", sandbox, "accelerator");
        add_if_set(table, "Channel:", sandbox, "transport");
        table_add(table, "Processors:", cpus, NULL);
        table_add(table, "Memory:", size_format(json_get_uint(sandbox, "memory_bytes")).text, NULL);
        table_add(table, "Disk:", disk, NULL);
        table_add(table, "Network:", network_words(sandbox), NULL);
        if (json_get_bool(sandbox, "restart_needed"))
                table_add(table, "Pending:", "a change of processors, memory, disk size or guard waits for a restart",
                          NULL);
        if (json_get_bool(sandbox, "ephemeral"))
                table_add(table, "Temporary:", "removed once its sessions have ended", NULL);
        if (json_get_uint(sandbox, "waiting_requests") > 0)
                table_add(table, "Requests:", requests, NULL);
        table_print(table, "", false);
}

static void print_section(const char *title, const json_t *table) {
        print_line("%s", "");
        print_line("%s:%s", title, json_array_size(table) > 0 ? "" : " none");
        table_print(table, "  ", false);
}

static void print_grants(const json_t *grants) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *grant;
        json_array_foreach(grants, i, grant) {
                const char *session = json_get_string(grant, "session");
                scoped_free char *span = session                             ? xasprintf("session %s", session)
                                         : json_get_bool(grant, "workspace") ? xstrdup("workspace")
                                         : json_get_bool(grant, "kept")      ? xstrdup("kept")
                                                                             : xstrdup("temporary");
                table_add(table, access_words(json_get_bool(grant, "writable")), span,
                          json_get_bool(grant, "live") ? "mounted" : "not mounted", text_of(grant, "path"), NULL);
        }
        print_section("Folders", table);
}

static void print_copies(const json_t *copies) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *copy;
        json_array_foreach(copies, i, copy)
                table_add(table, json_get_bool(copy, "workspace") ? "workspace" : "kept",
                          json_get_bool(copy, "sent") ? "sent" : "not sent", text_of(copy, "path"), NULL);
        if (json_array_size(copies) > 0)
                print_section("Private copies", table);
}

static char *rule_origin(const json_t *rule) {
        if (*text_of(rule, "secret"))
                return xasprintf("with the secret %s", text_of(rule, "secret"));
        if (*text_of(rule, "agent"))
                return xasprintf("with the agent %s", text_of(rule, "agent"));
        return xstrdup(scope_words(text_of(rule, "scope")));
}

static void print_rules(const json_t *rules) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *rule;
        json_array_foreach(rules, i, rule) {
                scoped_free char *terms = rule_terms(rule);
                scoped_free char *origin = rule_origin(rule);
                table_add(table, text_of(rule, "decision"), text_of(rule, "rule"), origin, terms, NULL);
        }
        print_section("Network rules", table);
}

static void print_ports(const json_t *ports) {
        json_auto_t *table = json_array();
        ports_tabulate(ports, table);
        print_section("Ports", table);
}

static void print_secrets(const json_t *secrets) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *secret;
        json_array_foreach(secrets, i, secret) {
                const char *note = !json_get_bool(secret, "set")  ? "has no value; see `sbxctl secret set`"
                                   : json_get_bool(secret, "own") ? "this sandbox's own value"
                                                                  : "";
                table_add(table, text_of(secret, "name"), note, NULL);
        }
        print_section("Secrets", table);
}

static void print_servers(const json_t *servers) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *server;
        json_array_foreach(servers, i, server)
                table_add(table, text_of(server, "name"), text_of(server, "problem"), NULL);
        print_section("MCP servers", table);
}

static void print_env(json_t *env) {
        json_auto_t *table = json_array();
        const char *name;
        json_t *value;
        json_object_foreach(env, name, value) {
                scoped_free char *assignment = xasprintf("%s=%s", name, text_of(env, name));
                table_add(table, assignment, NULL);
        }
        print_section("Variables", table);
}

static void print_sessions(const json_t *sessions) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *session;
        json_array_foreach(sessions, i, session) {
                scoped_free char *command = session_command_text(session);
                scoped_free char *state = json_is_integer(json_object_get(session, "status"))
                                                  ? xasprintf("exited %" PRIu64, json_get_uint(session, "status"))
                                                  : xstrdup(text_of(session, "state"));
                table_add(table, text_of(session, "id"), state, json_get_bool(session, "tty") ? "terminal" : "pipes",
                          text_of(session, "started"), command, NULL);
        }
        print_section("Sessions", table);
}

static int command_show(Invocation *invocation, Error *error) {
        json_auto_t *sandbox = NULL;
        int r = lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, error);
        if (r < 0)
                return r;
        json_auto_t *files =
                is_running(sandbox) || is_paused(sandbox) ? hidden_files_fetch(invocation->link, sandbox) : NULL;
        if (option_given(invocation, "json")) {
                if (files)
                        json_object_set(sandbox, "secret_files", files);
                print_json(sandbox, false);
                return 0;
        }
        print_facts(sandbox);
        print_grants(json_object_get(sandbox, "grants"));
        print_copies(json_object_get(sandbox, "copies"));
        hidden_files_print(files);
        print_rules(json_object_get(sandbox, "rules"));
        print_ports(json_object_get(sandbox, "ports"));
        print_secrets(json_object_get(sandbox, "secrets"));
        print_servers(json_object_get(sandbox, "servers"));
        print_env(json_object_get(sandbox, "env"));
        snapshots_print(json_object_get(sandbox, "snapshots"));
        print_sessions(json_object_get(sandbox, "sessions"));
        return 0;
}

/* clang-format off */
const Command listing_commands[] = {
        { "ls", command_ls, "[--json]", 0, 0, 0, { json_options },
          "List your sandboxes, and what each takes of the host." },
        { "show", command_show, "NAME [--json]", 1, 1, COMMAND_NAMES_SANDBOX, { json_options },
          "Show a sandbox's state, disks, folders, rules, ports, secrets, MCP servers and sessions." },
        { 0 },
};
/* clang-format on */
