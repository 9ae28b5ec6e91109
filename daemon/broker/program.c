#include "daemon/broker/program.h"

#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "proto/new-session.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin:/snap/bin"

static void set(json_t *environment, const char *name, const char *value) {
        json_object_set_new(environment, name, json_string_nocheck(value));
}

static void set_account(json_t *environment) {
        struct passwd entry, *found = NULL;
        char strings[16 * KIB];
        getpwuid_r(getuid(), &entry, strings, sizeof(strings), &found);
        bool has_home = found && entry.pw_dir[0] == '/' && !strchr(entry.pw_dir, ':');

        /* The user's own folders come last: a sandbox may have been given one, and must not replace the system's tools.
         */
        scoped_free char *path = has_home ? xasprintf(SYSTEM_PATH ":%s/.local/bin:%s/bin", entry.pw_dir, entry.pw_dir)
                                          : xstrdup(SYSTEM_PATH);
        set(environment, "PATH", path);
        set(environment, "HOME", has_home ? entry.pw_dir : "/");
        if (found) {
                set(environment, "USER", entry.pw_name);
                set(environment, "LOGNAME", entry.pw_name);
        }
}

/* Key rings and agents are found through these. */
static void set_session(json_t *environment) {
        scoped_free char *folder = xasprintf("/run/user/%u", getuid()), *bus = xasprintf("unix:path=%s/bus", folder);
        if (access(folder, X_OK) == 0)
                set(environment, "XDG_RUNTIME_DIR", folder);
        if (access(strchr(bus, '/'), F_OK) == 0)
                set(environment, "DBUS_SESSION_BUS_ADDRESS", bus);
}

/* The proxy's login is the administrator's secret, and stays out. */
static void set_proxy(json_t *environment, const Route *route) {
        scoped(proxy_free) Proxy *proxy = NULL;
        if (!route->proxy[0] || proxy_parse(route->proxy, &proxy, NULL) < 0)
                return;
        set(environment, "http_proxy", proxy->url);
        set(environment, "https_proxy", proxy->url);
        set(environment, "no_proxy", route->no_proxy);
}

json_t *program_environment(const Route *route) {
        json_t *environment = json_pack("{ss}", "LANG", "C.UTF-8");
        set_account(environment);
        set_session(environment);
        set_proxy(environment, route);
        return environment;
}

static void variables_free(char **variables) {
        for (char **variable = variables; *variable; variable++)
                free(*variable);
        free(variables);
}
DEFINE_SCOPED(char *, variables_free);

static char **variables_new(json_t *environment) {
        char **variables = xcalloc(json_object_size(environment) + 1, sizeof(char *)), **next = variables;
        const char *name;
        json_t *value;
        json_object_foreach(environment, name, value)
                *next++ = xasprintf("%s=%s", name, json_string_value(value));
        return variables;
}

int program_start(const char *path, const char *const *argv, json_t *environment, const int fds[3], pid_t *pid) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                if (fds[fd] >= 0)
                        posix_spawn_file_actions_adddup2(&actions, fds[fd], fd);
        posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

        scoped(variables_free) char **variables = variables_new(environment);
        int r = spawn_in_new_session(path, argv, (const char *const *)variables, &actions, pid);
        posix_spawn_file_actions_destroy(&actions);
        return r;
}
