/* The output and status of ended sessions. Each is a file of frames on the root disk, and so outlasts a stop. While
 * the disk is full it stays in memory instead. */
#pragma once

#include "proto/frame.h"

void kept_init(void);
void kept_clear(void);
/* Takes over `frames`, which end with the FRAME_EXIT. */
void kept_add(const char *id, int status, struct evbuffer *frames);
int kept_copy(const char *id, struct evbuffer *out, Error *error);
bool kept_has(const char *id);
/* Appends {id, status} for each session that has ended since the boot. */
void kept_list(json_t *sessions);
