/* Keeps the screen of a terminal session, in a process of its own: libvterm can crash or spin on binary output, and
 * the end of PID 1 is the end of the sandbox. A keeper that fails is replaced by one with an empty screen. */
#pragma once

#include "proto/frame.h"

typedef struct Keeper Keeper;

typedef struct KeeperSpec {
        /* Once for each keeper_ask(), in order: the frames that paint the screen as it was at that moment. They are
         * empty if the keeper failed. */
        void (*painted)(struct evbuffer *frames, void *userdata);
        void (*caught_up)(void *userdata);
} KeeperSpec;

Keeper *keeper_new(unsigned rows, unsigned cols, const KeeperSpec *spec, void *userdata);
void keeper_free(Keeper *keeper);
void keeper_feed(Keeper *keeper, const void *data, size_t size);
void keeper_resize(Keeper *keeper, unsigned rows, unsigned cols);
void keeper_ask(Keeper *keeper);
/* While this holds, feed no more. */
bool keeper_is_behind(const Keeper *keeper);
