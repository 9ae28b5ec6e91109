/* The modes that a program has switched on in its terminal. libvterm's screen shows few of them and does not know
 * the keyboard protocols, so they are followed here, with its parser. */
#pragma once

#include <event2/buffer.h>

#include "proto/util.h"

typedef struct Modes Modes;

Modes *modes_new(void);
void modes_free(Modes *modes);
void modes_feed(Modes *modes, const char *data, size_t size);
void modes_resized(Modes *modes);

/* For a terminal in its default modes. The first chooses the screen to paint on; the second comes after the painting,
 * and returns the row (from 0) that cursor positions now count from. */
void modes_write_screen(const Modes *modes, struct evbuffer *out);
int modes_write_rest(const Modes *modes, struct evbuffer *out);
