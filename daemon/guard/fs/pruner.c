/* The host's kernel keeps names that virtiofsd has let go of until memory is short, and the inode table and its watches
 * would grow with every file ever seen. Invalidating the top names makes it forget all below them that is not in use.
 * That call waits for a lock that a request to the guard may hold, so a thread makes it, and does nothing else. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"

/* Growth since the table was last at its smallest. */
#define NAMES_GROWTH 50000
#define WATCHES_GROWTH (LIMIT_GUARD_WATCHES / 4)

struct Pruner {
        struct fuse_session *session;
        pthread_barrier_t started;
        int orders[2];
        _Atomic(char **) names; /* the thread's while it is not NULL */
        size_t least_names, least_watches;
};

static void *prune(void *argument) {
        Pruner *pruner = argument;
        pthread_barrier_wait(&pruner->started);
        char order;
        while (read(pruner->orders[0], &order, 1) > 0) {
                char **names = pruner->names;
                for (char **name = names; *name; name++) {
                        fuse_lowlevel_notify_inval_entry(pruner->session, FUSE_ROOT_ID, *name, strlen(*name));
                        free(*name);
                }
                free(names);
                pruner->names = NULL;
        }
        return NULL;
}

int pruner_start(Fs *fs, Error *error) {
        Pruner *pruner = fs->pruner = xnew(Pruner);
        pruner->session = fs->session;
        pthread_barrier_init(&pruner->started, NULL, 2);
        pthread_t thread;
        int code = pipe2(pruner->orders, O_CLOEXEC) < 0 ? errno : pthread_create(&thread, NULL, prune, pruner);
        if (code)
                return error_system(error, code, "cannot start a thread");
        pthread_barrier_wait(&pruner->started); /* a thread's start needs calls that seccomp will refuse */
        return 0;
}

void pruner_consider(Fs *fs) {
        Pruner *pruner = fs->pruner;
        size_t names = fs->nodes.by_name.count, watches = watcher_count(fs);
        pruner->least_names = MIN(pruner->least_names, names);
        pruner->least_watches = MIN(pruner->least_watches, watches);
        if ((names < pruner->least_names + NAMES_GROWTH && watches < pruner->least_watches + WATCHES_GROWTH) ||
            pruner->names)
                return;

        pruner->least_names = names;
        pruner->least_watches = watches;
        pruner->names = nodes_top_names(&fs->nodes);
        if (write(pruner->orders[1], "", 1) < 0)
                abort();
}
