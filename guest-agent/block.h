/* One frame of a command's output, as it was read. The ring and each client's stream share a large one, which is thus
 * never copied in the agent. */
#pragma once

#include "proto/frame.h"

typedef struct Block Block;

#define BLOCKS_PER_READ 8

/* One read into up to `count` new blocks of FRAME_BULK_BYTES. Returns how many it made, 0 at the end of the input, or a
 * negative errno. */
int blocks_read(int fd, FrameType type, Block **blocks, int count);
void block_unref(Block *block);

const void *block_payload(const Block *block);
size_t block_payload_bytes(const Block *block);
/* Appends the whole frame. */
void block_add_to(Block *block, struct evbuffer *target);
