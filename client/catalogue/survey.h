/* What a project needs, judging by its files. A sandbox may have written any of them, so they only ever choose among
 * fixed words, a version's digits and one public host name. Nothing is run. */
#pragma once

#include <jansson.h>

/* A list of {"source": the file, "tool", "rule"}, in which "tool" or "rule" may be absent. Each is found once.
 * `common_folder` holds the repository of a linked worktree, and is otherwise NULL. */
json_t *survey_project(const char *workspace, const char *common_folder);
/* The nearest folder above `folder` that is a repository of the user's, and neither holds nor is their home folder.
 * NULL if there is none, or if `folder` is itself a repository's root. */
char *survey_repository_root(const char *folder);

/* The rule that reaches the remote `origin`, else the first one, in the text of a repository's config. Or NULL. */
char *remote_rule(const char *config);
