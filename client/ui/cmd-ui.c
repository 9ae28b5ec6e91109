/* The command that opens the dashboard. */
#include <unistd.h>

#include "client/print.h"
#include "client/ui/dashboard.h"
#include "client/ui/ui.h"

static int command_ui(Invocation *invocation, Error *error) {
        if (!user_is_present() || !isatty(STDOUT_FILENO))
                return error_usage(error, "`sbxctl ls`, `sbxctl requests` and `sbxctl log` print what it shows.",
                                   "the dashboard needs a terminal");
        int r = link_connect(invocation->link, error);
        return r < 0 ? r : dashboard_run(invocation->link, error);
}

/* clang-format off */
const Command ui_commands[] = {
        { "ui", command_ui, "", 0, 0, 0, { 0 },
          "Open the dashboard: sandboxes, what each can reach, requests and the log.",
          "At a terminal, `sbxctl` alone opens it too. In it, ? lists the keys." },
        { 0 },
};
/* clang-format on */
