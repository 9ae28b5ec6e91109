/* Where sbxd keeps and finds things, and its claim to them. */
#pragma once

#include "proto/error.h"

#define DEFAULT_STATE_DIR "/var/lib/sbx"

typedef struct Places {
        const char *socket, *state_dir, *image_dir; /* NULL for the default */
        const char *helper_dir;
        bool activated; /* systemd holds the socket, and has passed it */
} Places;

int places_find_helpers(Places *places, Error *error);
/* Fills in defaults, makes and resolves the folders, and locks the state folder for the life of the process. */
int places_claim(Places *places, Error *error);
/* The listening socket: systemd's, or a new one that is open to root and to `group` if that exists. */
int places_listen(const Places *places, const char *group, Error *error);
