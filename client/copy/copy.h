/* Private copies, as the other commands see them. */
#pragma once

#include "client/command.h"

extern const Command copy_commands[];

/* Turns the settings "copy", "copy_from" and "workspace" into the parameter "copies". */
int copies_settle(json_t *settings, Error *error);
/* Drops from `settings` what only names again the copy that the sandbox works on. */
void copies_drop_known(const json_t *sandbox, json_t *settings);
/* Sends the copies that have not arrived. Unless it `keeps_running`, a sandbox that was stopped is stopped again. */
int copies_send(Link *link, const json_t *sandbox, bool keeps_running, Error *error);

/* Warns of work that a removal would lose, and returns whether there may be any. A stopped sandbox is started for a
 * moment if it `may_start`; otherwise the guest also gets less time. Never fails, since a guest must not be able to
 * stop its removal. */
bool copies_warn_unapplied(Link *link, const json_t *sandbox, bool may_start);
/* Before a temporary sandbox goes: warns, and offers to apply. */
void copies_offer_last_apply(Link *link, const char *name);
