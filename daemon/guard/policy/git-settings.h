/* Git's settings files, and which changes to one cannot make git run anything. Nothing here touches a file system. */
#pragma once

#include "proto/util.h"

typedef struct GitSetting {
        const char *section;    /* in lower case; "" before the first header */
        const char *subsection; /* or NULL */
        char *name;             /* in lower case */
        char *value;            /* NULL for a name that stands alone */
        char *spelling;         /* the value as it is written, since versions of git read odd spaces differently */
} GitSetting;

typedef struct GitSettings {
        GitSetting *at;
        size_t count;
        bool malformed; /* then `at` holds what came before the fault */
        char **headers;
        size_t n_headers;
} GitSettings;

GitSettings *git_settings_parse(const char *text, size_t size);
void git_settings_free(GitSettings *settings);
DEFINE_SCOPED(GitSettings, git_settings_free);

/* Whether core.worktree may have this value. */
typedef bool GitWorktreeCheck(const char *value, void *userdata);

/* True if `after` is well formed, and differs from `before` only in settings that are known to be harmless. */
bool git_settings_change_is_harmless(const GitSettings *before, const GitSettings *after, GitWorktreeCheck *check,
                                     void *userdata);
