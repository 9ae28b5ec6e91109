/* `ssh NAME.sbx`. Who may connect is decided by sbxd's socket, which the ProxyCommand must pass. The keys are there
 * because SSH wants them: two pairs, which all of a user's sandboxes share and nothing else accepts. */
#pragma once

#include "client/command.h"

#define SSH_SUFFIX ".sbx"
#define SSH_HOST_ALIAS "sandbox.sbx" /* the one name in our known_hosts */

/* ssh-keys.c. Makes `folder` with the files user, user.pub, host, host.pub and known_hosts, unless it is there. */
int ssh_keys_ensure(const char *folder, Error *error);
int ssh_key_read(const char *folder, const char *name, char **text, Error *error);

/* ssh-config.c */
extern const Option ssh_config_options[];
int command_ssh_config(Invocation *invocation, Error *error);

/* ssh-proxy.c */
extern const Option ssh_proxy_options[];
int command_ssh_proxy(Invocation *invocation, Error *error);
