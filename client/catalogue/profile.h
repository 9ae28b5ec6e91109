/* A profile is a set of settings for a sandbox: the catalogue's defaults, one of its profiles, or a project's file.
 * Once read it has the shape of sandbox.create's parameters, whatever spelling the file used. */
#pragma once

#include "proto/yaml.h"

/* A further member, which says where in which file each value stands. It is never sent to sbxd. */
#define PROFILE_ORIGINS "#origins"

extern const RpcField profile_fields[];

/* `written` has passed profile_fields, and stands at `place` in `file`: "profiles.web", or "" for the whole. A relative
 * path counts from `folder`, and is an error if that is NULL. */
int profile_read(const Settings *file, const char *place, const json_t *written, const char *folder, json_t **profile,
                 Error *error);
/* The same, for the text of a file that is one profile. */
int profile_parse(const char *path, const char *text, size_t size, const char *folder, json_t **profile, Error *error);
/* What `~` stands for in a mount from now on. It is borrowed. NULL, the default, means $HOME. */
void profile_set_mount_home(const char *home);

/* Adds to the list `origins` that `key`, or its entry of this name unless that is NULL, stands at `place` in `file`. */
void profile_add_origin(json_t *origins, const Settings *file, const char *place, const char *key, const char *entry);

/* What an entry of a list is known by: a rule's text, a mount's path, or the entry itself. */
const char *profile_entry_name(const json_t *entry);
/* Whether two names in the list `key` mean one entry, as two versions of a tool do. */
bool profile_same_name(const char *key, const char *a, const char *b);
/* Lays `more` over `settings`. Lists and variables add up, a tool replaces another version of itself, other values
 * replace, and a list `remove_KEY` takes its entries out of KEY. */
void profile_merge(json_t *settings, const json_t *more);
/* What takes away from a sandbox the list entries, variables and script that `before` gave and `after` does not. */
json_t *profile_withdrawal(const json_t *before, const json_t *after);
/* If sbxd's refusal in `error` names a value that came from a file, puts the file and line before it and
 * returns true. `settings` may also be a catalogue, for its agents. */
bool profile_blame(const json_t *settings, Error *error);
