/* The hosts of the git remotes of a workspace or a copy. A guest can rewrite .git/config, so it counts once, before any
 * sandbox of this owner has had the folder, and the note outlasts the sandbox. After that only the owner changes it. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/core/monitor/private.h"
#include "daemon/core/setup/copy.h"
#include "daemon/store/monitor.h"
#include "proto/log.h"
#include "proto/rule.h"

#define BLANKS " \t\r"

static void add_once(json_t *hosts, json_t *text) {
        for (size_t i = 0; i < json_array_size(hosts); i++)
                if (json_equal(json_array_get(hosts, i), text))
                        return;
        if (json_array_size(hosts) < LIMIT_MONITOR_REMOTES)
                json_array_append(hosts, text);
}

static void host_add(json_t *hosts, const char *host, uint16_t port) {
        scoped_free char *written = host_port_format(host, port);
        json_auto_t *text = json_string(written);
        add_once(hosts, text);
}

/* "scheme://[user@]host[:port]/path", or ssh's "[user@]host:path". Anything else is a folder. */
static void url_add(json_t *hosts, const char *url) {
        const char *mark = strstr(url, "://"), *start = mark ? mark + strlen("://") : url;
        size_t size = strcspn(start, mark ? "/" : ":/");
        bool ssh = mark ? starts_with(url, "ssh://") : start[size] == ':';
        uint16_t usual = ssh ? 22 : starts_with(url, "https://") ? 443 : starts_with(url, "http://") ? 80 : 0;
        scoped_free char *authority = must(strndup(start, size));
        const char *at = strrchr(authority, '@');

        HostPattern pattern;
        if (!usual || host_pattern_parse(at ? at + 1 : authority, &pattern, NULL) < 0 || pattern.host[0] == '*')
                return;
        host_add(hosts, pattern.host, pattern.port ? pattern.port : usual);
        /* With a forge's token, the guest's git turns an ssh address into https. */
        if (ssh)
                host_add(hosts, pattern.host, 443);
}

json_t *remotes_parse(const char *git_config) {
        json_t *hosts = json_array();
        scoped_free char *text = xstrdup(git_config);
        bool in_remote = false;
        char *lines, *words;
        for (char *line = strtok_r(text, "\n", &lines); line; line = strtok_r(NULL, "\n", &lines)) {
                const char *key = strtok_r(line, BLANKS "=", &words);
                if (key && key[0] == '[')
                        in_remote = strcasecmp(key, "[remote") == 0;
                else if (key && in_remote && (strcasecmp(key, "url") == 0 || strcasecmp(key, "pushurl") == 0)) {
                        const char *url = strtok_r(NULL, BLANKS "=\"", &words);
                        if (url)
                                url_add(hosts, url);
                }
        }
        return hosts;
}

/* Blocks. Root reads here, so only a plain file that is the owner's own counts. */
static char *file_read(const Folder *folder, const char *name, uid_t owner) {
        struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                                .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
        scoped_fd fd = (int)syscall(SYS_openat2, folder->fd, name, &how, sizeof(how));
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != owner)
                return NULL;
        scoped_free char *text = xcalloc(LIMIT_MONITOR_GIT_CONFIG_BYTES + 1, 1);
        return read(fd, text, LIMIT_MONITOR_GIT_CONFIG_BYTES) > 0 ? ptr_move(&text) : NULL;
}

/* Blocks. A submodule's .git names its repository, and a linked worktree's a folder two levels inside one. */
static char *config_read(Host *host, const Owner *owner, const Folder *workspace) {
        char *config = file_read(workspace, ".git/config", owner->uid);
        scoped_free char *pointer = config ? NULL : file_read(workspace, ".git", owner->uid);
        if (!pointer || !starts_with(pointer, "gitdir: "))
                return config;

        pointer[strcspn(pointer, "\r\n")] = '\0';
        const char *gitdir = pointer + strlen("gitdir: ");
        static const char *const ways[] = { "", "/../.." };
        for (size_t i = 0; !config && i < N_ELEMENTS(ways); i++) {
                scoped_free char *path = gitdir[0] == '/' ? xasprintf("%s%s", gitdir, ways[i])
                                                          : xasprintf("%s/%s%s", workspace->path, gitdir, ways[i]);
                scoped(folder_free) Folder *repository = NULL;
                Error none;
                if (folder_open(host, owner, path, true, &repository, &none) == 0)
                        config = file_read(repository, "config", owner->uid);
        }
        return config;
}

int monitor_note_workspace(Sandbox *sandbox, const Owner *owner, const Folder *folder, Error *error) {
        Store *store = sandbox->daemon->store;
        Host *host = sandbox->daemon->host;
        json_auto_t *hosts = NULL;
        Monitor *monitor;
        int r = store_remotes_get(store, sandbox->owner, folder->path, &hosts, error);
        if (r == 0 && !hosts) {
                scoped_free char *config = off_loop(config_read(host, owner, folder));
                hosts = remotes_parse(config ? config : "");
                r = store_remotes_add(store, sandbox->owner, folder->path, hosts, LIMIT_MONITOR_WORKSPACES, error);
        }
        if (r < 0)
                return r;
        r = monitor_get(sandbox, &monitor, error);
        return r < 0 ? r : monitor_update_gate(monitor, error);
}

int monitor_note_copy(Sandbox *sandbox, const char *path, const json_t *urls, Error *error) {
        json_auto_t *hosts = json_array();
        for (size_t i = 0; i < json_array_size(urls); i++)
                url_add(hosts, json_string_value(json_array_get(urls, i)));
        Monitor *monitor;
        int r = store_remotes_add(sandbox->daemon->store, sandbox->owner, path, hosts, LIMIT_MONITOR_WORKSPACES, error);
        if (r < 0 || (r = monitor_get(sandbox, &monitor, error)) < 0)
                return r;
        return monitor_update_gate(monitor, error);
}

static void add_noted(json_t *hosts, const Sandbox *sandbox, const char *path) {
        json_auto_t *noted = NULL;
        Error error;
        if (path && store_remotes_get(sandbox->daemon->store, sandbox->owner, path, &noted, &error) < 0)
                log_error("%s: %s", sandbox->name, error.message);
        for (size_t i = 0; i < json_array_size(noted); i++)
                add_once(hosts, json_array_get(noted, i));
}

json_t *remotes_of(const Sandbox *sandbox) {
        const json_t *copies = json_object_get(sandbox->setup, "copies");
        json_t *hosts = json_array();
        add_noted(hosts, sandbox, workspace_path(sandbox));
        for (size_t i = 0; i < json_array_size(copies); i++)
                add_noted(hosts, sandbox, json_get_string(json_array_get(copies, i), "path"));
        return hosts;
}

int remotes_set(Sandbox *sandbox, const json_t *texts, Error *error) {
        const char *workspace = workspace_path(sandbox);
        if (!workspace)
                return error_set(error, EINVAL, "Approve an upload with --keep to let a host pass.",
                                 "'%s' has no workspace, and so no remote", sandbox->name);

        json_auto_t *hosts = json_array();
        for (size_t i = 0; i < json_array_size(texts); i++) {
                HostPattern pattern;
                int r = host_pattern_parse(json_string_value(json_array_get(texts, i)), &pattern, error);
                if (r < 0)
                        return r;
                host_add(hosts, pattern.host, pattern.port);
        }
        scoped_free char *detail = must(json_dumps(hosts, JSON_COMPACT));
        int r = audit_record(sandbox, &(AuditEntry){ "monitor", "remotes", workspace, "allow", "user", detail }, error);
        return r < 0 ? r : store_remotes_put(sandbox->daemon->store, sandbox->owner, workspace, hosts, error);
}
