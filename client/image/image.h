/* Commands about images and disks, and what other commands say about a sandbox's image. */
#pragma once

#include "client/command.h"

extern const Command image_commands[];

/* Each takes a sandbox as sandbox.get describes it. */
void image_mention_age(const json_t *sandbox);
/* One indented line, for a list of what is deleted. */
void image_say_root_loss(const json_t *sandbox);
/* After a change of settings: says so if its next start replaces its root disk, and what that sets aside. */
void image_mention_change(const json_t *sandbox);
/* Before a session that needs the chosen tools and agents: if the root disk has others, says what a change sets aside,
 * asks if there is somebody to ask, and replaces it. Fails if sessions are running. */
int image_settle(Link *link, const json_t *sandbox, Error *error);
/* Its two halves. `hint` goes with a refusal. */
int image_confirm_root(const json_t *sandbox, const char *hint, Error *error);
int image_replace_root(Link *link, const json_t *sandbox, Error *error);
/* The same for a change that this command has just made, which holds only if the root disk is replaced. May replace
 * *after. */
int image_settle_change(Link *link, const json_t *before, json_t **after, Error *error);
