/* A ledger's file: a header, and then records, each written as it happens, because a guard may be killed at any time.
 * The first record that fails its check ends the log. Checks depend on the header's generation, so a compacted log can
 * be written beside the old one, and takes over when the header is. Guards that share a file lock it to write. */
#include <event2/buffer.h>
#include <search.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "proto/ledger/ledger-private.h"
#include "proto/limits.h"

#define MAGIC "sbx-ledg"
#define VERSION 1
#define SLACK_BYTES (4 * MIB)
#define READ_ATTEMPTS 5

typedef struct Header {
        char magic[8];
        uint32_t version, incomplete;
        uint64_t generation, start;
} Header;

/* The path and `other` follow. */
typedef struct Stored {
        uint32_t check; /* of all that follows it */
        uint16_t step, flags;
        uint32_t path_size, other_size;
        int64_t time_ns;
        LedgerMark mark;
} Stored;

Ledger *ledger_new(int fd) {
        Ledger *ledger = xnew(Ledger);
        TAILQ_INIT(&ledger->root.children);
        ledger->fd = fd;
        return ledger;
}

void ledger_free(Ledger *ledger) {
        if (!ledger)
                return;
        ledger_clear(ledger);
        fd_close(&ledger->fd);
        free(ledger);
}

/* FNV-1a. It only has to tell a record from what is torn or left over. */
static uint32_t record_check(const unsigned char *record, size_t size, uint64_t generation) {
        uint32_t check = 2166136261U ^ (uint32_t)generation;
        for (size_t i = sizeof check; i < size; i++)
                check = (check ^ record[i]) * 16777619U;
        return check;
}

static unsigned char *record_encode(const LedgerRecord *record, uint64_t generation, size_t *size) {
        const char *path = record->path ?: "";
        Stored stored = {
                0, record->step, record->flags, strlen(path) + 1, record->other_size, record->time_ns, record->mark
        };
        *size = sizeof stored + stored.path_size + stored.other_size;
        unsigned char *bytes = xcalloc(1, *size);
        void *other = mempcpy(mempcpy(bytes, &stored, sizeof stored), path, stored.path_size);
        if (stored.other_size > 0)
                memcpy(other, record->other, stored.other_size);
        stored.check = record_check(bytes, *size, generation);
        memcpy(bytes, &stored.check, sizeof stored.check);
        return bytes;
}

static bool is_text(const char *text, size_t size) {
        return size > 0 && strnlen(text, size) == size - 1;
}

/* Returns the record's size, or 0 at the end of the log. */
static size_t record_decode(const unsigned char *bytes, size_t left, uint64_t generation, LedgerRecord *record) {
        Stored stored;
        if (left < sizeof stored)
                return 0;
        memcpy(&stored, bytes, sizeof stored);
        uint64_t size = (uint64_t)sizeof stored + stored.path_size + stored.other_size;
        if (size > left || stored.check != record_check(bytes, size, generation))
                return 0;

        const char *path = (const char *)bytes + sizeof stored, *other = path + stored.path_size;
        bool two_paths = stored.step == LEDGER_RENAME || stored.step == LEDGER_LINK ||
                         (stored.step == LEDGER_NODE && stored.other_size > 0);
        if (stored.step < LEDGER_MARK || stored.step > LEDGER_NODE || !is_text(path, stored.path_size) ||
            (two_paths && !is_text(other, stored.other_size)))
                return 0;
        *record = (LedgerRecord){
                stored.step, stored.flags, path, other, stored.other_size, stored.time_ns, stored.mark
        };
        return size;
}

static bool header_write(Ledger *ledger, uint64_t generation, uint64_t start) {
        Header header = {
                .version = VERSION, .incomplete = ledger->incomplete, .generation = generation, .start = start
        };
        memcpy(header.magic, MAGIC, sizeof header.magic);
        return pwrite(ledger->fd, &header, sizeof header, 0) == sizeof header;
}

/* A file that is still empty has the generation 0. */
static int header_read(Ledger *ledger, Header *header, Error *error) {
        *header = (Header){ 0 };
        ssize_t n = pread(ledger->fd, header, sizeof *header, 0);
        if (n < 0)
                return error_system(error, errno, "cannot read the ledger");
        if (n > 0 && (n != sizeof *header || memcmp(header->magic, MAGIC, sizeof header->magic) != 0))
                return error_set(error, EBADMSG, NULL, "the ledger is damaged");
        if (n > 0 && header->version != VERSION)
                return error_set(error, EBADMSG, "Upgrade sbxd.", "the ledger has the unknown version %u",
                                 header->version);
        return 0;
}

static int catch_up(Ledger *ledger, Header *header, Error *error) {
        int r = header_read(ledger, header, error);
        if (r < 0)
                return r;
        ledger->incomplete |= header->incomplete != 0;
        if (header->generation != ledger->generation) {
                ledger_clear(ledger);
                ledger->generation = header->generation;
                ledger->end = header->start;
                ledger->compact_at = 0;
        }

        off_t size = lseek(ledger->fd, 0, SEEK_END);
        if (size < 0 || (uint64_t)size <= ledger->end)
                return 0;
        if (size > 2 * (off_t)LIMIT_LEDGER_BYTES)
                return error_set(error, EFBIG, NULL, "the ledger is too large");
        scoped_free unsigned char *bytes = xcalloc(1, size - ledger->end);
        ssize_t n = pread(ledger->fd, bytes, size - ledger->end, (off_t)ledger->end);
        if (n < 0)
                return error_system(error, errno, "cannot read the ledger");

        LedgerRecord record;
        for (size_t at = 0, step; (step = record_decode(bytes + at, n - at, ledger->generation, &record)); at += step) {
                ledger_apply(ledger, &record);
                ledger->end += step;
        }
        return 0;
}

/* From now on the ledger lives in memory only. */
static void give_up(Ledger *ledger) {
        ledger->incomplete = true;
        fd_close(&ledger->fd);
}

/* Takes no lock, so that a guard cannot hold up sbxd: it reads again if the file was compacted meanwhile. */
int ledger_refresh(Ledger *ledger, Error *error) {
        for (int attempt = 0; ledger->fd >= 0 && attempt < READ_ATTEMPTS; attempt++) {
                uint64_t generation = ledger->generation, end = ledger->end;
                Header header;
                int r = catch_up(ledger, &header, error);
                if (r == 0 && (generation != ledger->generation || end != ledger->end))
                        r = header_read(ledger, &header, error);
                if (r < 0)
                        give_up(ledger);
                if (r < 0 || header.generation == ledger->generation)
                        return r;
        }
        return 0;
}

typedef struct Image {
        struct evbuffer *bytes;
        uint64_t generation;
} Image;

static void image_add(Image *image, const LedgerRecord *record) {
        size_t size;
        scoped_free unsigned char *bytes = record_encode(record, image->generation, &size);
        if (evbuffer_get_length(image->bytes) < LIMIT_LEDGER_BYTES)
                evbuffer_add(image->bytes, bytes, size);
}

static void image_add_mark(const void *entry, VISIT visit, void *image) {
        if (visit == postorder || visit == leaf)
                image_add(image, &(LedgerRecord){ LEDGER_MARK, .mark = **(const LedgerMark *const *)entry });
}

static void image_add_fact(const void *entry, VISIT visit, void *image) {
        const Fact *fact = *(const Fact *const *)entry;
        if (visit == postorder || visit == leaf)
                image_add(image, &(LedgerRecord){ LEDGER_FACT, 0, fact->key, fact->value, fact->size });
}

/* Writes the state as the next generation, at `start`, where it must end before `limit`. */
static bool image_write(Ledger *ledger, uint64_t start, uint64_t limit) {
        Image image = { must(evbuffer_new()), ledger->generation + 1 };
        Walk walk = { 0 };
        while (walk_next(ledger, &walk, true)) {
                const Node *node = walk.node;
                if (node->flags || node->origin)
                        image_add(&image,
                                  &(LedgerRecord){ LEDGER_NODE, node->flags, walk.path, node->origin,
                                                   node->origin ? strlen(node->origin) + 1 : 0, node->moved_ns });
        }
        ledger->incomplete |= walk.skipped;
        twalk_r(ledger->marks, image_add_mark, &image);
        twalk_r(ledger->facts, image_add_fact, &image);

        size_t size = evbuffer_get_length(image.bytes);
        bool written = size < LIMIT_LEDGER_BYTES && start + size <= limit &&
                       pwrite(ledger->fd, evbuffer_pullup(image.bytes, -1), size, (off_t)start) == (ssize_t)size &&
                       header_write(ledger, image.generation, start);
        evbuffer_free(image.bytes);
        if (written) {
                ledger->generation = image.generation;
                ledger->end = start + size;
        }
        return written;
}

/* First behind the log and then over it, so that one whole log is there at every moment. */
static void compact(Ledger *ledger) {
        uint64_t behind = ledger->end;
        if (image_write(ledger, behind, 2 * behind))
                image_write(ledger, sizeof(Header), behind);
        if (ftruncate(ledger->fd, (off_t)ledger->end) < 0)
                ledger->compact_at = UINT64_MAX;
        else
                ledger->compact_at = ledger->end + MAX(SLACK_BYTES, MIN(ledger->end, LIMIT_LEDGER_BYTES / 8));
}

static bool append(Ledger *ledger, const LedgerRecord *record) {
        size_t size;
        scoped_free unsigned char *bytes = record_encode(record, ledger->generation, &size);
        if (ledger->end + size > LIMIT_LEDGER_BYTES ||
            pwrite(ledger->fd, bytes, size, (off_t)ledger->end) != (ssize_t)size)
                return false;
        ledger->end += size;
        if (ledger->end > MAX(ledger->compact_at, SLACK_BYTES))
                compact(ledger);
        return true;
}

void ledger_add(Ledger *ledger, const LedgerRecord *record) {
        Header header = { 0 };
        if (ledger->fd >= 0 && (flock(ledger->fd, LOCK_EX) < 0 || catch_up(ledger, &header, NULL) < 0))
                give_up(ledger);
        ledger_apply(ledger, record);
        if (ledger->fd < 0)
                return;

        if (header.generation == 0) {
                ledger->generation = 1;
                ledger->end = sizeof header;
        }
        bool stored = (header.generation > 0 || header_write(ledger, 1, sizeof header)) && append(ledger, record);
        ledger->incomplete |= !stored;
        if (ledger->incomplete && !header.incomplete && header_read(ledger, &header, NULL) == 0)
                header_write(ledger, ledger->generation, MAX(header.start, sizeof header));
        flock(ledger->fd, LOCK_UN);
        if (!stored)
                give_up(ledger);
}
