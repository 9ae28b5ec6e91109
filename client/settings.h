/* The settings that run, create and set share, as parameters of sandbox.create and sandbox.set. */
#pragma once

#include "client/command.h"

extern const Option setting_options[], setting_removal_options[], creation_options[];

/* Loads the catalogue, and adds to `settings` only what was given: the profiles, and over them the other options.
 * *catalogue may be set even after a failure. */
int settings_gather(const Invocation *invocation, json_t **catalogue, json_t *settings, Error *error);
/* The workspace of a new sandbox, which is by default the current folder. For none, *workspace is left alone. */
int settings_workspace(const json_t *settings, char **workspace, Error *error);

/* Adds "K=V" to the member "env". */
int settings_add_env(json_t *params, const char *assignment, Error *error);
bool number_parse(const char *text, unsigned max, unsigned *number); /* from 1 to `max` */
