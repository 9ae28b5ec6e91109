/* What a terminal shows after some output, and the bytes that make another terminal show the same. */
#pragma once

#include <event2/buffer.h>

#include "proto/limits.h"
#include "proto/util.h"

#define SCREEN_SIDE_MAX LIMIT_SCREEN_SIDE /* rows or columns; of a larger terminal only so much is remembered */

typedef struct Screen Screen;

Screen *screen_new(unsigned rows, unsigned cols);
void screen_free(Screen *screen);
void screen_feed(Screen *screen, const char *data, size_t size);
void screen_resize(Screen *screen, unsigned rows, unsigned cols);
void screen_paint(Screen *screen, struct evbuffer *out);
