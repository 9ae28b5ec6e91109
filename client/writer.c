#include "client/writer.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "proto/io.h"

/* Counted in the backlog, or a guest that sends one byte a frame would take a thousand times the memory. */
#define CHUNK_OVERHEAD_BYTES KIB
#define MOVED_FROM_BYTES (16 * KIB) /* less is copied, since it may lie in a large block */

typedef struct Chunk {
        TAILQ_ENTRY(Chunk) link;
        int fd;
        struct evbuffer *data;
} Chunk;

struct Writer {
        pthread_t thread;
        int progress[2];

        pthread_mutex_t lock; /* over what follows */
        pthread_cond_t changed;
        TAILQ_HEAD(ChunkQueue, Chunk) queue;
        size_t backlog; /* with the chunk that is being written */
        int failure;
        bool ending;
};

/* Called with the lock, which it gives up while it writes. */
static void write_first_chunk(Writer *writer) {
        Chunk *chunk = TAILQ_FIRST(&writer->queue);
        size_t size = evbuffer_get_length(chunk->data);
        int r = writer->failure;
        TAILQ_REMOVE(&writer->queue, chunk, link);

        pthread_mutex_unlock(&writer->lock);
        while (r == 0 && evbuffer_get_length(chunk->data) > 0 && evbuffer_write(chunk->data, chunk->fd) > 0)
                continue;
        /* This waits where the descriptor does not, or else tells what is wrong. */
        size_t rest = evbuffer_get_length(chunk->data);
        if (r == 0 && rest > 0)
                r = write_all(chunk->fd, must(evbuffer_pullup(chunk->data, -1)), rest);
        evbuffer_free(chunk->data);
        free(chunk);
        pthread_mutex_lock(&writer->lock);

        writer->failure = r;
        writer->backlog -= size + CHUNK_OVERHEAD_BYTES;
        pthread_cond_broadcast(&writer->changed);
        ssize_t written = write(writer->progress[1], "", 1);
        (void)written; /* A full pipe wakes its reader anyway. */
}

static void *work(void *userdata) {
        Writer *writer = userdata;
        pthread_mutex_lock(&writer->lock);
        while (!writer->ending)
                if (TAILQ_EMPTY(&writer->queue))
                        pthread_cond_wait(&writer->changed, &writer->lock);
                else
                        write_first_chunk(writer);
        pthread_mutex_unlock(&writer->lock);
        return NULL;
}

static void release(Writer *writer) {
        fd_close(&writer->progress[0]);
        fd_close(&writer->progress[1]);
        pthread_cond_destroy(&writer->changed);
        pthread_mutex_destroy(&writer->lock);
        free(writer);
}

int writer_new(Writer **made, Error *error) {
        int ends[2];
        if (pipe(ends) < 0)
                return error_system(error, errno, "cannot make a pipe");
        fd_set_nonblocking(ends[0], true);
        fd_set_nonblocking(ends[1], true);

        Writer *writer = xnew(Writer);
        memcpy(writer->progress, ends, sizeof(ends));
        TAILQ_INIT(&writer->queue);
        pthread_mutex_init(&writer->lock, NULL);
        pthread_cond_init(&writer->changed, NULL);

        /* Signals are for the main thread. */
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        int r = pthread_create(&writer->thread, NULL, work, writer);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (r != 0) {
                release(writer);
                return error_system(error, r, "cannot start a thread");
        }
        *made = writer;
        return 0;
}

void writer_free(Writer *writer) {
        if (!writer)
                return;
        pthread_mutex_lock(&writer->lock);
        writer->ending = true;
        bool idle = writer->backlog == 0;
        pthread_cond_broadcast(&writer->changed);
        pthread_mutex_unlock(&writer->lock);
        if (idle) {
                pthread_join(writer->thread, NULL);
                release(writer);
        }
}

void writer_add(Writer *writer, int fd, struct evbuffer *data) {
        size_t size = evbuffer_get_length(data);
        if (size == 0)
                return;

        pthread_mutex_lock(&writer->lock);
        Chunk *chunk = TAILQ_LAST(&writer->queue, ChunkQueue);
        if (!chunk || chunk->fd != fd) {
                chunk = xnew(Chunk);
                *chunk = (Chunk){ .fd = fd, .data = must(evbuffer_new()) };
                TAILQ_INSERT_TAIL(&writer->queue, chunk, link);
                writer->backlog += CHUNK_OVERHEAD_BYTES;
        }
        if (size >= MOVED_FROM_BYTES) {
                evbuffer_add_buffer(chunk->data, data);
        } else {
                evbuffer_add(chunk->data, evbuffer_pullup(data, -1), size);
                evbuffer_drain(data, size);
        }
        writer->backlog += size;
        pthread_cond_broadcast(&writer->changed);
        pthread_mutex_unlock(&writer->lock);
}

void writer_add_text(Writer *writer, int fd, const char *text) {
        struct evbuffer *data = must(evbuffer_new());
        evbuffer_add(data, text, strlen(text));
        writer_add(writer, fd, data);
        evbuffer_free(data);
}

size_t writer_backlog(Writer *writer) {
        pthread_mutex_lock(&writer->lock);
        size_t backlog = writer->backlog;
        pthread_mutex_unlock(&writer->lock);
        return backlog;
}

void writer_drain(Writer *writer) {
        pthread_mutex_lock(&writer->lock);
        while (writer->backlog > 0)
                pthread_cond_wait(&writer->changed, &writer->lock);
        pthread_mutex_unlock(&writer->lock);
}

int writer_fd(const Writer *writer) {
        return writer->progress[0];
}

int writer_collect(Writer *writer) {
        char bytes[256];
        while (read(writer->progress[0], bytes, sizeof(bytes)) == sizeof(bytes))
                continue;
        pthread_mutex_lock(&writer->lock);
        int failure = writer->failure;
        pthread_mutex_unlock(&writer->lock);
        return failure;
}
