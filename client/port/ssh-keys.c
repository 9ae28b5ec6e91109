/* The folder of keys. It appears whole or not at all, since an editor opens several connections at once. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/port/ssh.h"
#include "proto/io.h"
#include "proto/portable.h"
#include "proto/text.h"

#define KEY_BYTES (16 * KIB)

static const char *const key_files[] = { "user", "user.pub", "host", "host.pub", "known_hosts" };

/* With its parents, and for the user alone. */
static int folder_make(const char *path, Error *error) {
        scoped_free char *part = xstrdup(path);
        for (size_t i = 1; i <= strlen(path); i++) {
                if (path[i] != '/' && path[i] != '\0')
                        continue;
                part[i] = '\0';
                if (access(part, F_OK) < 0 && mkdir(part, 0700) < 0 && errno != EEXIST)
                        return error_system(error, errno, "cannot make %s", part);
                part[i] = path[i];
        }
        return 0;
}

static int refuse_damaged(const char *folder, const char *name, Error *error) {
        return error_set(error, EINVAL, "Remove that folder, and new keys will be made. Nothing else depends on them.",
                         "'%s' in %s is missing or damaged", name, folder);
}

int ssh_key_read(const char *folder, const char *name, char **out, Error *error) {
        scoped_free char *path = xasprintf("%s/%s", folder, name), *text = NULL;
        int r = file_read(path, KEY_BYTES, &text, NULL, error);
        if (r == -ENOENT || (r == 0 && (!*text || !text_is_utf8(text))))
                return refuse_damaged(folder, name, error);
        if (r == 0)
                *out = ptr_move(&text);
        return r;
}

static int pair_make(const char *folder, const char *name, Error *error) {
        scoped_free char *path = xasprintf("%s/%s", folder, name);
        const char *const words[] = { "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "sbx", "-f", path, NULL };

        /* Our own standard streams may be an SSH connection. */
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
        pid_t pid;
        int r = posix_spawnp(&pid, words[0], &actions, NULL, (char **)words, environ);
        posix_spawn_file_actions_destroy(&actions);
        if (r != 0)
                return error_set(error, r, "Install the OpenSSH client.", "cannot run ssh-keygen: %s", strerror(r));

        int status;
        if (waitpid(pid, &status, 0) < 0 || status != 0)
                return error_set(error, EIO, NULL, "ssh-keygen could not make a key in %s", folder);
        return 0;
}

static int keys_make(const char *folder, Error *error) {
        scoped_free char *host = NULL;
        int r = pair_make(folder, "user", error);
        if (r == 0)
                r = pair_make(folder, "host", error);
        if (r == 0)
                r = ssh_key_read(folder, "host.pub", &host, error);
        if (r < 0)
                return r;
        scoped_free char *path = xasprintf("%s/known_hosts", folder), *line = xasprintf(SSH_HOST_ALIAS " %s", host);
        return file_replace(path, line, strlen(line), 0600, error);
}

static void draft_discard(const char *draft) {
        for (size_t i = 0; i < N_ELEMENTS(key_files); i++) {
                scoped_free char *path = xasprintf("%s/%s", draft, key_files[i]);
                unlink(path);
        }
        rmdir(draft);
}

static int keys_check(const char *folder, Error *error) {
        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(key_files); i++) {
                scoped_free char *text = NULL;
                r = ssh_key_read(folder, key_files[i], &text, error);
        }
        return r;
}

int ssh_keys_ensure(const char *folder, Error *error) {
        if (access(folder, F_OK) == 0)
                return keys_check(folder, error);

        const char *slash = strrchr(folder, '/');
        scoped_free char *parent = must(strndup(folder, slash ? (size_t)(slash - folder) : 0));
        scoped_free char *draft = xasprintf("%s.XXXXXX", folder);
        int r = *parent ? folder_make(parent, error) : 0;
        if (r < 0)
                return r;
        if (!mkdtemp(draft))
                return error_system(error, errno, "cannot make %s", folder);

        r = keys_make(draft, error);
        if (r == 0 && rename(draft, folder) < 0 && errno != ENOTEMPTY && errno != EEXIST)
                r = error_system(error, errno, "cannot make %s", folder);
        draft_discard(draft);
        return r;
}
