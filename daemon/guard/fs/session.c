/* Reads requests from /dev/fuse and hands them to libfuse. A held request is kept as the bytes that it came in, and is
 * later served as if it were new, so nothing that was checked before the wait is relied on after it. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/guard/fs/fs.h"
#include "daemon/guard/fs/private.h"
#include "proto/io.h"
#include "proto/log.h"

#define INPUT_BYTES (TRANSFER_BYTES + 64 * KIB)
#define REST_MS 1000

struct Held {
        TAILQ_ENTRY(Held) link;
        size_t size;
        _Alignas(uint64_t) char bytes[];
};

static void serve(Fs *fs, void *bytes, size_t size) {
        fs->request = (struct fuse_buf){ .mem = bytes, .size = size };
        fuse_session_process_buf(fs->session, &fs->request);
}

void fs_hold(Fs *fs, fuse_req_t request, uint64_t delay_ms) {
        if (fs->n_held == LIMIT_GUARD_HELD) {
                fuse_reply_err(request, EBUSY);
                return;
        }
        Held *held = xcalloc(1, sizeof(Held) + fs->request.size);
        held->size = fs->request.size;
        memcpy(held->bytes, fs->request.mem, held->size);
        TAILQ_INSERT_TAIL(&fs->held, held, link);
        fs->n_held++;
        fuse_reply_none(request);

        struct timeval delay = timeval_from_ms(delay_ms);
        if (delay_ms)
                evtimer_add(fs->pause, &delay);
}

static void on_resumption(evutil_socket_t fd, short what, void *userdata) {
        Fs *fs = userdata;
        struct HeldList waiting = TAILQ_HEAD_INITIALIZER(waiting);
        TAILQ_CONCAT(&waiting, &fs->held, link);
        fs->n_held = 0;
        Held *held, *next;
        TAILQ_FOREACH_SAFE(held, &waiting, link, next) {
                serve(fs, held->bytes, held->size);
                free(held);
        }
}

void guard_resume(Guard *guard) {
        if (guard->fs)
                event_active(guard->fs->resumption, 0, 0);
}

static void rest_later(Fs *fs) {
        struct timeval delay = timeval_from_ms(REST_MS);
        evtimer_add(fs->rest, &delay);
}

/* Once requests have ceased, the memory that they needed goes back to the host. */
static void on_rest(evutil_socket_t fd, short what, void *userdata) {
        Fs *fs = userdata;
        if (fs->served) {
                fs->served = false;
                rest_later(fs);
                return;
        }
        madvise(fs->input, INPUT_BYTES, MADV_DONTNEED);
        madvise(fs->output, TRANSFER_BYTES, MADV_DONTNEED);
        malloc_trim(0);
}

static void on_request(evutil_socket_t fd, short what, void *userdata) {
        Fs *fs = userdata;
        ssize_t size = read(fd, fs->input, INPUT_BYTES);
        if (size > 0) {
                serve(fs, fs->input, (size_t)size);
                pruner_consider(fs);
                if (!fs->served && !evtimer_pending(fs->rest, NULL))
                        rest_later(fs);
                fs->served = true;
        } else if (size == 0 || (errno != EAGAIN && errno != EINTR && errno != ENOENT)) {
                if (errno != ENODEV)
                        log_error("cannot read a request: %s", strerror(errno));
                event_base_loopbreak(fs->guard->base);
        }
}

static void want(struct fuse_conn_info *connection, unsigned feature, bool wanted) {
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
        if (wanted)
                fuse_set_feature_flag(connection, feature);
        else
                fuse_unset_feature_flag(connection, feature);
#else
        connection->want = wanted ? connection->want | (connection->capable & feature) : connection->want & ~feature;
#endif
}

static void on_init(void *userdata, struct fuse_conn_info *connection) {
        connection->max_write = MIN(connection->max_write, TRANSFER_BYTES);
        want(connection, FUSE_CAP_ATOMIC_O_TRUNC, true);
        want(connection, FUSE_CAP_HANDLE_KILLPRIV, true); /* the real file system does, since the guard is no root */
        want(connection, FUSE_CAP_READDIRPLUS, true);
        want(connection, FUSE_CAP_READDIRPLUS_AUTO, false);
}

static void on_node_freeing(Node *node, void *userdata) {
        watcher_remove(userdata, node);
}

static int session_open(Fs *fs, int fuse_fd, Error *error) {
        struct fuse_lowlevel_ops handlers = { .init = on_init };
        attributes_register(&handlers);
        files_register(&handlers);
        listings_register(&handlers);
        names_register(&handlers);

        char program[] = "sbx-guard", device[32];
        snprintf(device, sizeof(device), "/dev/fd/%d", fuse_fd); /* libfuse takes the number, and opens nothing */
        struct fuse_args arguments = FUSE_ARGS_INIT(1, ((char *[]){ program, NULL }));
        fs->session = fuse_session_new(&arguments, &handlers, sizeof(handlers), fs);
        fuse_opt_free_args(&arguments);
        if (!fs->session || fuse_session_mount(fs->session, device) < 0 || fd_set_nonblocking(fuse_fd, true) < 0)
                return error_set(error, EIO, NULL, "cannot start a FUSE session");
        return 0;
}

static char *buffer_new(size_t size) {
        void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pages = must(pages == MAP_FAILED ? NULL : pages);
        madvise(pages, size, MADV_NOHUGEPAGE); /* or the first request could take 2 MiB */
        return pages;
}

int fs_start(Guard *guard, int fuse_fd, Error *error) {
        GuardEntry root;
        int r = entry_stat_fd(&root, guard->root);
        if (r < 0)
                return error_system(error, r, "cannot read the folder's attributes");

        Fs *fs = guard->fs = xnew(Fs);
        fs->guard = guard;
        fs->nodes = (Nodes){ .freeing = on_node_freeing, .userdata = fs };
        nodes_init(&fs->nodes, &root);
        fs->input = buffer_new(INPUT_BYTES);
        fs->output = buffer_new(TRANSFER_BYTES);
        TAILQ_INIT(&fs->held);
        fs->resumption = must(event_new(guard->base, -1, 0, on_resumption, fs));
        fs->pause = must(evtimer_new(guard->base, on_resumption, fs));
        fs->rest = must(evtimer_new(guard->base, on_rest, fs));

        r = session_open(fs, fuse_fd, error);
        if (r < 0)
                return r;
        event_add(must(event_new(guard->base, fuse_fd, EV_READ | EV_PERSIST, on_request, fs)), NULL);
        watcher_start(fs);
        return pruner_start(fs, error);
}
