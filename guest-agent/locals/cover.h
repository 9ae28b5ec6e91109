/* Covering folders of the workspace with entries of the store. All of these wait for its file server. */
#pragma once

#include "guest-agent/locals/pattern.h"
#include "proto/error.h"

typedef struct LocalSettings {
        char *workspace; /* NULL for none */
        json_t *patterns;
} LocalSettings;

typedef enum Place {
        PLACE_OTHER,  /* a file, somebody else's mount, or not in a shared folder */
        PLACE_ABSENT, /* from a shared folder that exists */
        PLACE_SHARED, /* the host's folder */
        PLACE_COVERED,
} Place;

/* What is at a path in the caller's view. */
Place place_at(const char *path);
bool folder_is_empty(const char *path);
Fit local_fit(const LocalSettings *settings, const char *path);

/* These three visit views, so they must run while nothing else rearranges them. */
int cover_one(const char *path, Error *error);
/* Mounts every entry that the settings name, and unmounts the others. */
int cover_all(const LocalSettings *settings, Error *error);
/* rmdir() for a covered folder. If the host has files of its own there, an empty folder stays. */
int cover_remove(const char *path, Error *error);
