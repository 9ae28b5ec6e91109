/* The user's catalogue, ~/.config/sbx/config.yaml, and the calls that bring its settings to a sandbox. It has
 * - "defaults" and "profiles" ({name: profile}), as profile.h describes them;
 * - "secrets": {NAME: {hosts, lan, issued_tokens, description}}, each member optional;
 * - "agents": {name: definition};
 * - "dotfiles": folded paths, relative to the home folder;
 * - "unguarded": true as long as no sandbox has been able to write it.
 *
 * For a sandbox from a profile: catalogue_load(), catalogue_add_profile() into an empty object, catalogue_create(). */
#pragma once

#include "client/catalogue/catalogue-file.h"
#include "client/link.h"
#include "client/remote/far.h"

/* Without a file it is empty. If a sandbox could have written it, this asks the user at a terminal, and else fails. */
int catalogue_load(Link *link, json_t **catalogue, Error *error);
/* For `sbxctl accept`. `sha256` may be NULL. */
int catalogue_accept(Link *link, const char *sha256, Error *error);

/* Where a new sandbox's workspace is. SIDE_CLIENT means that it will be copied: for --copy, and with --host also if
 * `settings` name no workspace. */
Side catalogue_workspace_side(const json_t *settings);
/* Makes a sandbox from the defaults, with `settings` over them. `workspace` may be NULL. */
int catalogue_create(Link *link, const json_t *catalogue, const char *workspace, const json_t *settings,
                     json_t **sandbox, Error *error);
/* Changes a sandbox, and says what has to wait. */
int catalogue_set(Link *link, const json_t *catalogue, const char *name, const json_t *settings, json_t **sandbox,
                  Error *error);
/* The same, but what is to be removed may be gone already. */
int catalogue_update(Link *link, const json_t *catalogue, const char *name, const json_t *settings, json_t **sandbox,
                     Error *error);
