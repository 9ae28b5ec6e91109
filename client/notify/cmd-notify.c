#include <signal.h>

#include "client/notify/notifier.h"
#include "client/notify/notify.h"
#include "proto/portable.h"

/* The signals end the loop and not the process, so that no prompt stays behind whose buttons do nothing. */
static int command_notify(Invocation *invocation, Error *error) {
        scoped_fd stop = signals_open((const int[]){ SIGTERM, SIGINT, SIGHUP, 0 });
        if (stop < 0)
                return error_system(error, errno, "cannot watch for signals");
        return notifier_run(invocation->link->socket, stop, error);
}

/* clang-format off */
const Command notify_commands[] = {
        { "notify", command_notify, "", 0, 0, 0, { 0 },
          "Show each request on the desktop, with buttons to answer it.",
          "It runs until it is stopped, usually as the user service sbx-notify or the launchd agent sbx.notify.\n"
          "Dismissing a prompt answers nothing. `sbxctl doctor --notify` sends a test prompt." },
        { 0 },
};
/* clang-format on */
