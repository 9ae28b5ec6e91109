/* Commands about the SSH link to a remote sbxd, and the two that are its ends. */
#include "client/print.h"
#include "client/remote/carrier.h"
#include "client/remote/remote.h"
#include "client/remote/rendezvous.h"
#include "client/remote/serve.h"

static int need_host(Error *error) {
        return remote_host() ? 0 : error_usage(error, "Name one with --host or SBX_HOST.", "no server was named");
}

static int command_open(Invocation *invocation, Error *error) {
        scoped_free char *path = NULL;
        int r = need_host(error);
        if (r == 0)
                r = link_connect(invocation->link, error);
        if (r == 0)
                r = rendezvous_path(RENDEZVOUS_DATA, &path, error);
        if (r == 0)
                print_line("%s", path);
        return r;
}

static int command_close(Invocation *invocation, Error *error) {
        int r = need_host(error);
        if (r < 0 || (r = remote_close(error)) < 0)
                return r;
        say(r > 0 ? "Closed the link to %s. Its sandboxes go on." : "No link to %s is open.", remote_host());
        return 0;
}

static int command_carry(Invocation *invocation, Error *error) {
        int r = need_host(error);
        return r < 0 ? r : carrier_run(error);
}

static int command_serve(Invocation *invocation, Error *error) {
        if (remote_host() || user_is_present())
                return error_usage(error, "Use --host on the other machine.", "only sbxctl itself starts this command");
        return serve_run(invocation->socket, error);
}

/* clang-format off */
const Command remote_commands[] = {
        { "remote open", command_open, "", 0, 0, 0, { 0 },
          "Log in to the server of --host now, and print a socket that stands for its sbxd.",
          "Any command logs in by itself. All share that login, which also serves this machine's ports." },
        { "remote close", command_close, "", 0, 0, COMMAND_OFFLINE, { 0 },
          "End that login, and close its ports until the next command." },
        { "remote carry", command_carry, "", 0, 0, COMMAND_OFFLINE | COMMAND_INTERNAL, { 0 },
          "Hold the SSH link in the background. sbxctl starts this itself." },
        { "remote serve", command_serve, "", 0, 0, COMMAND_OFFLINE | COMMAND_INTERNAL, { 0 },
          "Be the server's end of the SSH link. sbxctl starts this itself." },
        { 0 },
};
/* clang-format on */
