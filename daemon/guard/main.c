/* sbx-guard FOLDER: started by sbx-share as the folder's owner, as proto/guard.h says. It serves until its mount goes
 * or it is killed, whether or not sbxd is there. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/guard/confine.h"
#include "daemon/guard/fs/fs.h"
#include "daemon/guard/link/link.h"
#include "proto/guard.h"
#include "proto/io.h"
#include "proto/log.h"

#define ORDER_BYTES (128 * KIB)

static int read_order(Guard *guard, json_t **policy, Error *error) {
        scoped_free char *text = xcalloc(ORDER_BYTES, 1);
        ssize_t size = read(STDIN_FILENO, text, ORDER_BYTES);
        json_auto_t *order = size > 0 ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
        const char *path, *file = NULL;
        int writable;
        if (json_unpack(order, "{s:s, s?s, s:b, s:O}", "path", &path, "file", &file, "writable", &writable, "policy",
                        policy) < 0)
                return error_set(error, EINVAL, NULL, "the guard got no valid order");
        guard->host_path = xstrdup(path);
        guard->only = xstrdup(file);
        guard->writable = writable;
        return 0;
}

static void answer(const Error *failure) {
        json_auto_t *message =
                failure ? json_pack("{s:{s:i, s:o, s:s}}", "error", "code", failure->code, "message",
                                    link_text(failure->message, sizeof(failure->message)), "hint", failure->hint)
                        : json_object();
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT));
        write_all(STDIN_FILENO, text, strlen(text));
}

static int prepare(Guard *guard, Error *error) {
        static const RpcMethod *const tables[] = { policy_methods, journal_methods, NULL };
        closefrom(GUARD_LEDGER_FD + 1);
        umask(0); /* the guest has applied its own */
        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN);
        prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L);
        prctl(PR_SET_NAME, "sbx-guard", 0L, 0L, 0L); /* started by descriptor, it may be named after that */

        uint32_t seed;
        random_bytes(&seed, sizeof(seed));
        json_object_seed(seed); /* there is no /dev/urandom here */

        json_auto_t *policy = NULL;
        int r = read_order(guard, &policy, error);
        if (r < 0)
                return r;
        r = confine_memory(error);
        if (r < 0)
                return r;
        guard->root = open(guard->root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (guard->root < 0)
                return error_system(error, errno, "cannot open the folder");
        guard->base = event_base_new();
        if (!guard->base)
                return error_set(error, EIO, NULL, "cannot make an event loop");

        guard->link = link_new(guard->base, GUARD_LISTEN_FD, tables, guard);
        r = journal_start(guard, GUARD_LEDGER_FD, error);
        if (r == 0)
                r = policy_start(guard, policy, error);
        if (r == 0)
                r = fs_start(guard, GUARD_FUSE_FD, error);
        return r < 0 ? r : confine_system_calls(error);
}

int main(int argc, char **argv) {
        log_set_program("sbx-guard");
        if (argc != 2 || argv[1][0] != '/') {
                log_error("usage: sbx-guard FOLDER. Only sbxd starts this program.");
                return 2;
        }

        static Guard guard;
        guard.root_path = argv[1];
        Error error;
        int r = prepare(&guard, &error);
        answer(r < 0 ? &error : NULL);
        if (r < 0)
                return EXIT_FAILURE;
        return event_base_dispatch(guard.base) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
