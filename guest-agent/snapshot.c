#include "guest-agent/snapshot.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/etc.h"
#include "guest-agent/kept.h"
#include "guest-agent/machine.h"
#include "guest-agent/view.h"
#include "proto/guest.h"

#define IDENTITY AGENT_STATE "/identity"
#define JOB_TIMEOUT_MS 120000

typedef struct Identity {
        const char *id;
        RpcCall *call;
} Identity;

static void on_done(const Error *error, void *call) {
        rpc_call_finish(call, error ? -error->code : 0, NULL, error);
}

/* Not sync(), which would also wait for the file servers. */
static int flush(void *userdata, Error *error) {
        static const char *const tops[] = { "/", GUEST_HOME };
        int r = view_enter(view_bare(), error);
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(tops); i++) {
                scoped_fd top = open(tops[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
                if (top < 0 || syncfs(top) < 0)
                        r = error_system(error, errno, "cannot flush %s", tops[i]);
        }
        return r;
}

static int handle_flush(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = machine_check_ready(error);
        if (r < 0)
                return r;
        job_start(flush, on_done, call, JOB_TIMEOUT_MS);
        return RPC_LATER;
}

/* An image has none, so these are for an SSH server that the user has set up. */
static int renew_host_keys(Error *error) {
        glob_t keys = { 0 };
        bool had_keys = glob("/etc/ssh/ssh_host_*_key*", 0, NULL, &keys) == 0;
        for (size_t i = 0; i < keys.gl_pathc; i++)
                unlink(keys.gl_pathv[i]);
        globfree(&keys);
        if (!had_keys)
                return 0;

        int status;
        pid_t pid = fork();
        if (pid == 0) {
                process_reset();
                execl("/usr/bin/ssh-keygen", "ssh-keygen", "-A", NULL);
                _exit(EXIT_FAILURE);
        }
        if (pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0)
                return error_set(error, EIO, NULL, "cannot make new SSH host keys");
        return 0;
}

/* As in a new image: the programs that need these ids make them when they start. */
static int renew(void *userdata, Error *error) {
        const char *id = ((const Identity *)userdata)->id;
        int r = view_enter(view_bare(), error);
        if (r < 0)
                return r;
        if (truncate("/etc/machine-id", 0) < 0 && errno != ENOENT)
                return error_system(error, errno, "cannot clear /etc/machine-id");
        unlink("/var/lib/dbus/machine-id");
        unlink("/var/lib/docker/engine-id");
        unlink("/var/lib/systemd/random-seed");
        r = renew_host_keys(error);
        return r < 0 ? r : etc_write(IDENTITY, id, strlen(id), 0600, error);
}

static void on_renewed(const Error *error, void *userdata) {
        scoped_free Identity *identity = userdata;
        on_done(error, identity->call);
}

static int handle_identify(RpcCall *call, const void *params, json_t **result, Error *error) {
        const char *id = ((const Identity *)params)->id;
        int r = machine_check_ready(error);
        scoped_free char *known = knob_read(IDENTITY);
        if (r < 0 || streq(known, id))
                return r;
        /* This sandbox numbers its sessions from the start. */
        kept_clear();
        Identity *identity = xnew(Identity);
        *identity = (Identity){ id, call };
        job_start(renew, on_renewed, identity, JOB_TIMEOUT_MS);
        return RPC_LATER;
}

static const RpcField identify_fields[] = {
        { "id", RPC_NAME, RPC_REQUIRED, offsetof(Identity, id), "The sandbox's id." },
        { 0 },
};

const RpcMethod snapshot_methods[] = {
        { "guest.flush", handle_flush, NULL, 0, "Writes what is cached to both disks." },
        { "guest.identify", handle_identify, identify_fields, sizeof(Identity),
          "Unless the disks are this sandbox's already, drops what identifies the one that they came from." },
        { 0 },
};
