/* A project's own settings, in its workspace. Accepting them applies them to the sandboxes that the workspace has, and
 * to each new one. `side` is the machine that has the workspace. */
#pragma once

#include "client/link.h"
#include "client/remote/far.h"

#define PROJECT_FILE ".sbx.yaml"

/* For a new sandbox: lays the file's settings over `settings` if they are accepted, or the user at a terminal accepts
 * them now. Returns 1 if so, else 0. */
int project_add_settings(Link *link, const json_t *catalogue, Side side, const char *workspace, json_t *settings,
                         Error *error);
/* For a sandbox that exists: offers a new or changed file. A faulty one is only reported, since the sandbox can write
 * it. Returns 1 if sandboxes were changed. */
int project_offer(Link *link, const json_t *catalogue, Side side, const char *workspace, Error *error);
/* For `sbxctl accept`. `sha256` may be NULL. */
int project_accept(Link *link, const json_t *catalogue, Side side, const char *workspace, const char *sha256,
                   Error *error);
/* The name under which sbxd knows the file. */
char *project_path(Side side, const char *workspace);
