/* sbx-agent as a command that programs in the guest run. */
#pragma once

/* Returns the exit status: 0, 1 for a failure or a refusal, 2 for wrong usage. */
int commands_run(int argc, char **argv);
