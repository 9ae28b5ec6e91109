#include "guest-agent/block.h"

#include <assert.h>
#include <sys/uio.h>

/* Less is copied, so that a buffer never holds on to more than twice its length. */
#define SHARED_FROM_BYTES (FRAME_BULK_BYTES / 2)

struct Block {
        unsigned references;
        size_t payload_bytes;
        uint8_t frame[FRAME_HEADER_BYTES + FRAME_BULK_BYTES];
};

int blocks_read(int fd, FrameType type, Block **blocks, int count) {
        struct iovec parts[BLOCKS_PER_READ];
        assert(count > 0 && count <= BLOCKS_PER_READ);
        for (int i = 0; i < count; i++) {
                blocks[i] = must(malloc(sizeof(Block))); /* clearing it would cost as much as the copy that it saves */
                parts[i] = (struct iovec){ blocks[i]->frame + FRAME_HEADER_BYTES, FRAME_BULK_BYTES };
        }
        ssize_t n = readv(fd, parts, count);
        int failure = n < 0 ? -errno : 0, filled = 0;

        for (size_t rest = (size_t)MAX(n, 0); filled < count && rest > 0; filled++) {
                Block *block = blocks[filled];
                block->references = 1;
                block->payload_bytes = MIN(rest, FRAME_BULK_BYTES);
                frame_header(block->frame, type, block->payload_bytes);
                rest -= block->payload_bytes;
        }
        for (int i = filled; i < count; i++)
                free(blocks[i]);
        return failure ? failure : filled;
}

void block_unref(Block *block) {
        if (--block->references == 0)
                free(block);
}

const void *block_payload(const Block *block) {
        return block->frame + FRAME_HEADER_BYTES;
}

size_t block_payload_bytes(const Block *block) {
        return block->payload_bytes;
}

static void on_unused(const void *data, size_t size, void *block) {
        block_unref(block);
}

void block_add_to(Block *block, struct evbuffer *target) {
        size_t size = FRAME_HEADER_BYTES + block->payload_bytes;
        if (block->payload_bytes < SHARED_FROM_BYTES)
                evbuffer_add(target, block->frame, size);
        else if (evbuffer_add_reference(target, block->frame, size, on_unused, block) == 0)
                block->references++;
}
