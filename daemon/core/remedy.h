/* Why the network refuses something, and the command that would allow it. */
#pragma once

/* The `by` of a refusal in the audit log. */
#define BY_NO_RULE "no rule"
#define BY_DENIAL "remembered denial"
#define BY_PRIVATE "private address"
#define BY_OFFLINE "offline"
#define BY_ADMINISTRATOR "administrator"
#define BY_GATE "gate"

/* For a row whose gate is "network" and whose decision is "deny". NULL if no command would help. A user will paste it
 * into a shell, and a guest chose its parts, so anything but plain characters gives NULL too. */
char *remedy_command(const char *sandbox, const char *action, const char *target, const char *by, const char *detail);
