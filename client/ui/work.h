/* What the dashboard's tasks do. Each is described by the members of its parameters. */
#pragma once

#include "client/ui/task.h"

/* "method" and "params". Gives that method's result. */
Work work_call;
/* "sandbox" and "replace_root". Gives the sandbox. Without "replace_root" one with "image_outdated" is not started. */
Work work_start;
/* "sandbox" and "shell". Needs the terminal. Gives "status". */
Work work_attach;
/* "sandbox", unless it is a new one. Gives the offer that form_new() takes. */
Work work_offer;
/* "settings", "values" (for secret.set), "catalogue" (as it was offered), and "sandbox" or perhaps "profile". Gives the
 * sandbox. */
Work work_save;
