/* The ProxyCommand: an ordinary session that runs `sshd -i`, joined to our standard streams. */
#include <signal.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/lookup.h"
#include "client/port/ssh.h"
#include "client/port/stream.h"
#include "client/print.h"

static const char sshd_script[] =
#include "client/port/sshd.sh.inc"
        ;

const Option ssh_proxy_options[] = {
        { "keys", 0, "DIR", "The folder of keys that `ssh-config` names." },
        { 0 },
};

/* ssh has put the host's name in lower case. */
static int sandbox_of_host(Link *link, const char *host, char **name, Error *error) {
        scoped_free char *wanted =
                must(strndup(host, strlen(host) - (ends_with(host, SSH_SUFFIX) ? strlen(SSH_SUFFIX) : 0)));
        json_auto_t *sandboxes = NULL;
        int r = link_call(link, "sandbox.list", NULL, &sandboxes, error);
        if (r < 0)
                return r;

        const char *found = NULL;
        for (size_t i = 0; i < json_array_size(sandboxes); i++) {
                const char *candidate = text_of(json_array_get(sandboxes, i), "name");
                if (strcasecmp(candidate, wanted) != 0)
                        continue;
                if (found)
                        return error_set(error, EINVAL, "Remove one, or clone it under another name.",
                                         "ssh cannot tell '%s' from '%s', since it ignores case", found, candidate);
                found = candidate;
        }
        if (!found)
                return error_set(error, ENOENT, "`sbxctl ls` lists your sandboxes.", "you have no sandbox named '%s'",
                                 wanted);
        *name = xstrdup(found);
        return 0;
}

static int sshd_start(Link *link, const char *sandbox, const char *keys, json_t **session, Error *error) {
        scoped_free char *host_key = NULL, *user_key = NULL;
        int r = ssh_keys_ensure(keys, error);
        if (r == 0)
                r = ssh_key_read(keys, "host", &host_key, error);
        if (r == 0)
                r = ssh_key_read(keys, "user.pub", &user_key, error);
        if (r < 0)
                return r;
        return link_call_slow(link, "session.start",
                              json_pack("{ss s[sss] ss s{ss ss ss}}", "sandbox", sandbox, "command", "/bin/bash", "-c",
                                        SSH_SESSION_WORDS, "cwd", "/", "env", "SBX_SSH_SERVER", sshd_script,
                                        "SBX_SSH_HOST_KEY", host_key, "SBX_SSH_USER_KEY", user_key),
                              session, error);
}

int command_ssh_proxy(Invocation *invocation, Error *error) {
        const char *keys = option_value(invocation, "keys");
        if (!keys || !*keys || isatty(STDOUT_FILENO))
                return error_usage(error, "Run `sbxctl ssh-config --install`, and then `ssh NAME" SSH_SUFFIX "`.",
                                   "this command is for ssh to run, with --keys");
        signal(SIGPIPE, SIG_IGN);

        Link *link = invocation->link;
        scoped_free char *sandbox = NULL;
        json_auto_t *session = NULL;
        int r = sandbox_of_host(link, invocation->operands[0], &sandbox, error);
        if (r == 0)
                r = sshd_start(link, sandbox, keys, &session, error);
        if (r == 0)
                r = link_call(link, "session.attach",
                              json_pack("{ss ss}", "sandbox", sandbox, "session", text_of(session, "id")), NULL, error);
        if (r < 0)
                return r;
        r = stream_join(link, STDIN_FILENO, STDOUT_FILENO, error);
        if (r == -ENOTCONN && link_was_dropped(link, error))
                return -ECONNRESET;
        return r == -EPIPE ? 0 : r; /* ssh does not wait for the server's last words */
}
