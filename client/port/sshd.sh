#!/bin/bash
# Runs in the guest, as its user: serves one SSH connection on the standard streams. The keys come in variables, and
# stay in memory.
set -eu
umask 022
if [[ ! -x /usr/sbin/sshd ]]; then
        echo "there is no /usr/sbin/sshd here: install openssh-server" >&2
        exit 127
fi
keys=$(mktemp -d /dev/shm/sbx-ssh.XXXXXX)
trap 'rm -rf "$keys"' EXIT
(umask 077 && printf %s "$SBX_SSH_HOST_KEY" >"$keys/host" && printf %s "$SBX_SSH_USER_KEY" >"$keys/user")
[[ $UID != 0 ]] || mkdir -p /run/sshd

# sshd starts a login with an empty environment, but it needs what every session has: variables, placeholders and CAs.
variables=
for name in $(compgen -e); do
        [[ $name != SBX_SSH* && ! $name =~ ^(_|PWD|OLDPWD|SHLVL|TERM)$ ]] || continue
        value=${!name//\\/\\\\}
        variables+=" \"$name=${value//\"/\\\"}\""
done

/usr/sbin/sshd -i -e -f /dev/null -h "$keys/host" -o "AuthorizedKeysFile $keys/user" -o "SetEnv$variables" \
        -o 'StrictModes no' -o 'AuthenticationMethods publickey' -o 'AllowAgentForwarding no' -o 'LogLevel ERROR' \
        -o 'AcceptEnv COLORTERM' -o 'PrintMotd no' -o 'PrintLastLog no' -o 'Subsystem sftp internal-sftp'
