/* What the user can do to a sandbox. Those that take a `sandbox` want it as sandbox.get describes it. */
#pragma once

#include "client/ui/dashboard.h"

/* Shows the output meanwhile, and asks before a root disk is replaced. */
void action_start(Dashboard *dashboard, const char *name);
void action_attach(Dashboard *dashboard, const char *name, bool shell);
void action_toggle_pause(Dashboard *dashboard, const json_t *sandbox);
/* These three say what would be lost, and ask. */
void action_stop(Dashboard *dashboard, const json_t *sandbox);
void action_remove(Dashboard *dashboard, const json_t *sandbox);
void action_quit(Dashboard *dashboard);
