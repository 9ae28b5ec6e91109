/* sbxctl ssh-config: the block for OpenSSH, and the line in ~/.ssh/config that includes it. */
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lookup.h"
#include "client/port/ssh.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/guest.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/portable.h"

/* Relative to ~/.ssh, and ssh skips a missing file, so the user's config can be copied to other machines. */
#define INCLUDE_LINE "Include sbx/config"

const Option ssh_config_options[] = {
        { "install", 0, NULL, "Write it to ~/.ssh/sbx/config, and include that from ~/.ssh/config." },
        { "uninstall", 0, NULL, "Undo that." },
        { 0 },
};

/* ssh takes the home folder from the account, whatever HOME says. */
static int folder_find(char **folder, Error *error) {
        const struct passwd *account = getpwuid(getuid());
        if (!account || account->pw_dir[0] != '/')
                return error_set(error, ENOENT, NULL, "your account has no home folder");
        *folder = xasprintf("%s/.ssh", account->pw_dir);
        return 0;
}

/* ssh expands "%" in a ProxyCommand and in paths. */
static char *percents_double(const char *text) {
        char *doubled = xcalloc(2 * strlen(text) + 1, 1);
        for (char *end = doubled; *text; text++) {
                *end++ = *text;
                if (*text == '%')
                        *end++ = '%';
        }
        return doubled;
}

static int check_spellable(const char *text, Error *error) {
        bool spellable = !strpbrk(text, "\"\\") && !strstr(text, "${");
        for (const char *byte = text; *byte; byte++)
                spellable &= (uint8_t)*byte >= ' ';
        return spellable ? 0
                         : error_set(error, EINVAL, "Avoid double quotes, backslashes, '${' and control characters.",
                                     "'%s' cannot be written in the settings of ssh", text);
}

/* An editor starts ssh with none of this shell's variables, so all that they say is written out. */
static int proxy_command(const Invocation *invocation, const char *keys, char **command, Error *error) {
        scoped_free char *program = own_program_path(), *socket = NULL;
        if (!program)
                return error_system(error, errno, "cannot find the path of sbxctl");
        int r = remote_host() ? 0 : lookup_path(invocation->socket, &socket, error);
        if (r < 0)
                return r;

        scoped_free char *host = xasprintf("--host=%s", remote_host() ? remote_host() : "");
        const char *path = remote_host() ? remote_socket() : socket;
        const char *const words[] = { program, "ssh-proxy", host, "--keys", keys, path ? "--socket" : NULL, path };
        json_auto_t *quoted = json_array();
        for (size_t i = 0; i < N_ELEMENTS(words) && words[i]; i++) {
                r = check_spellable(words[i], error);
                if (r < 0)
                        return r;
                scoped_free char *word = shell_quote(words[i]);
                json_array_append_new(quoted, json_string_nocheck(word));
        }
        scoped_free char *line = texts_join(quoted, " ");
        *command = percents_double(line);
        return 0;
}

/* A host's name can come from a guest, as in a submodule's URL, and OpenSSH before 9.6 hands it to the shell unchecked.
 * So it stands in single quotes, and the block does not match a name that has one. */
static int block_make(const Invocation *invocation, const char *folder, char **block, Error *error) {
        scoped_free char *keys = xasprintf("%s/sbx/keys", folder), *command = NULL;
        int r = proxy_command(invocation, keys, &command, error);
        if (r == 0)
                r = ssh_keys_ensure(keys, error);
        if (r < 0)
                return r;

        scoped_free char *spelled = percents_double(keys);
        *block = xasprintf("# Written by `sbxctl ssh-config`.\n"
                           "Host *" SSH_SUFFIX " \"!*'*\"\n"
                           "    ProxyCommand %s -- '%%h'\n"
                           "    User " GUEST_USER "\n"
                           "    IdentityFile \"%s/user\"\n"
                           "    UserKnownHostsFile \"%s/known_hosts\"\n"
                           "    HostKeyAlias " SSH_HOST_ALIAS "\n"
                           "    StrictHostKeyChecking yes\n"
                           "    CheckHostIP no\n"
                           "    # A sandbox is not trusted: it gets no agent, display or password, and adds no key.\n"
                           "    IdentityAgent none\n"
                           "    IdentitiesOnly yes\n"
                           "    ForwardAgent no\n"
                           "    ForwardX11 no\n"
                           "    PreferredAuthentications publickey\n"
                           "    UpdateHostKeys no\n",
                           command, spelled, spelled);
        return 0;
}

/* The length of the first line, with its break, and whether that line is ours. */
static size_t line_measure(const char *text, size_t size, bool *ours) {
        const char *end = memchr(text, '\n', size);
        size_t length = end ? (size_t)(end - text) : size;
        *ours = length == strlen(INCLUDE_LINE) && memcmp(text, INCLUDE_LINE, length) == 0;
        return length + (end != NULL);
}

/* The line comes first: ssh keeps the first value of each setting, and a line after a Host belongs to that Host. */
static char *include_set(const char *text, size_t *size, bool wanted) {
        char *changed = xcalloc(*size + sizeof(INCLUDE_LINE "\n"), 1);
        char *end = wanted ? stpcpy(changed, INCLUDE_LINE "\n") : changed;
        for (size_t done = 0, length; done < *size; done += length) {
                bool ours;
                length = line_measure(text + done, *size - done, &ours);
                if (!ours)
                        end = (char *)memcpy(end, text + done, length) + length;
        }
        *size = (size_t)(end - changed);
        return changed;
}

/* Keeps the file's mode, and a link to it such as one into a repository of dotfiles. */
static int user_config_change(const char *folder, bool included, Error *error) {
        scoped_free char *named = xasprintf("%s/config", folder), *text = NULL;
        scoped_free char *real = realpath(named, NULL);
        struct stat status = { .st_mode = 0600 };
        size_t size = 0;
        if (!real && lstat(named, &status) == 0)
                return error_set(error, ENOENT, NULL, "%s is a link that leads nowhere", named);
        if (real && stat(real, &status) < 0)
                return error_system(error, errno, "cannot read %s", named);
        int r = real ? file_read(real, LIMIT_SSH_CONFIG_BYTES, &text, &size, error) : 0;
        if (r < 0)
                return r;

        size_t new_size = size;
        scoped_free char *changed = include_set(text, &new_size, included);
        if (new_size == size && (size == 0 || memcmp(changed, text, size) == 0))
                return 0;
        if (real && access(real, W_OK) < 0)
                return error_set(error, EACCES, included ? "Make `" INCLUDE_LINE "` its first line yourself." : NULL,
                                 "%s is read-only", named);
        return file_replace(real ? real : named, changed, new_size, status.st_mode & 0777, error);
}

static int install(const char *folder, const char *block, Error *error) {
        scoped_free char *path = xasprintf("%s/sbx/config", folder);
        int r = file_replace(path, block, strlen(block), 0600, error);
        if (r == 0)
                r = user_config_change(folder, true, error);
        if (r == 0)
                say("%s/config includes %s. Try `ssh NAME" SSH_SUFFIX "`.", folder, path);
        return r;
}

static int uninstall(const char *folder, Error *error) {
        scoped_free char *path = xasprintf("%s/sbx/config", folder);
        if (unlink(path) < 0 && errno != ENOENT)
                return error_system(error, errno, "cannot remove %s", path);
        int r = user_config_change(folder, false, error);
        if (r == 0)
                say("ssh no longer knows NAME" SSH_SUFFIX ".");
        return r;
}

int command_ssh_config(Invocation *invocation, Error *error) {
        bool installs = option_given(invocation, "install"), uninstalls = option_given(invocation, "uninstall");
        if (installs && uninstalls)
                return error_usage(error, NULL, "--install and --uninstall contradict each other");

        scoped_free char *folder = NULL, *block = NULL;
        int r = folder_find(&folder, error);
        if (r < 0)
                return r;
        if (uninstalls)
                return uninstall(folder, error);
        r = block_make(invocation, folder, &block, error);
        if (r < 0)
                return r;
        if (installs)
                return install(folder, block, error);

        fputs(block, stdout);
        if (isatty(STDOUT_FILENO))
                say("`sbxctl ssh-config --install` adds this to your settings of ssh.");
        return 0;
}
