/* From a sandbox's choice of tools, agents and packages to the layers that make its image. Each layer is an image of
 * its own, built on the one before: core, the toolsets, the agents, and last whatever the user has supplied.
 *
 * A layer is {"kind", "shared", "steps", "hosts", "contents"}. A step is {"name"} with "packages", or with "script" and
 * perhaps "version". The contents say what the user has chosen, up to and with that layer, and nothing about how it
 * is built, so they stay equal across an upgrade or a change of the administrator's settings. */
#pragma once

#include "daemon/core/daemon.h"

/* Checks the `tools`, `packages` and `setup_script` of a sandbox's set-up. Does not wait. */
int recipe_check(Daemon *daemon, const json_t *setup, Error *error);

/* `agents` is what agents_install_steps() gives. */
int recipe_layers(const json_t *toolsets, const json_t *setup, const json_t *agents, const char *distribution,
                  json_t **layers, Error *error);
const json_t *recipe_contents(const json_t *layers);
/* "debian, node, claude, 2 packages" */
char *contents_summarise(const json_t *contents);

/* The name that all generations of a layer share. `parent` is the name of any generation of the layer below. */
void layer_name(const json_t *layer, const char *parent, uid_t owner, char name[IMAGE_NAME_SIZE]);
