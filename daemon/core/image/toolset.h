/* Toolsets, which are data: one installed file each. docs/images.md has the format. */
#pragma once

#include "daemon/core/daemon.h"

/* Gives an object from names to definitions. */
int toolsets_read(const char *folder, json_t **toolsets, Error *error);

/* Borrowed, and read only once: the installed toolsets, and the text of the script that runs a build's steps. */
int toolsets_installed(Daemon *daemon, const json_t **toolsets, const char **runner, Error *error);

json_t *toolsets_describe(const json_t *toolsets, const char *distribution);

/* For "node" or "node@22", gives {"name", "tool", "version", "packages", "hosts", "install"}. The version that the
 * distribution has anyway counts as none. */
int toolset_choose(const json_t *toolsets, const char *text, const char *distribution, json_t **choice, Error *error);
