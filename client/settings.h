/* The settings that run, create and set share, as parameters of sandbox.create and sandbox.set. */
#pragma once

#include "client/command.h"

extern const Option setting_options[], setting_removal_options[];

/* Adds to `params` only what was given. */
int settings_parse(const Invocation *invocation, json_t *params, Error *error);
/* Turns parsed settings into those of a new sandbox, whose workspace is by default the current folder. */
int settings_complete_for_creation(json_t *params, Error *error);
/* Applies parsed settings to a sandbox, and says which have to wait. */
int settings_apply(Link *link, const char *name, const json_t *settings, json_t **sandbox, Error *error);

/* Adds "K=V" to the member "env". */
int settings_add_env(json_t *params, const char *assignment, Error *error);
bool number_parse(const char *text, unsigned max, unsigned *number); /* from 1 to `max` */
