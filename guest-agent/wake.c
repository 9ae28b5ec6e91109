/* inotify sees only what passes through this kernel. So for each file that the host saved, a job makes the two calls
 * of proto/guard.h, which raise IN_MODIFY and IN_CLOSE_WRITE here and which the guard does not carry out. Watches are
 * on inodes, so touching the share's own mount reaches those of every view. */
#include "guest-agent/wake.h"

#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest-agent/child.h"
#include "guest-agent/mounts.h"
#include "proto/guard.h"

#define WAKE_TIMEOUT_MS 5000

typedef struct WakeParams {
        const char *tag;
        json_t *paths;
} WakeParams;

typedef struct Wake {
        RpcCall *call;
        const WakeParams *params;
} Wake;

/* Outside a guarded share the mark would be a real time, so no path may lead out of it. */
static int open_folder(int share, const char *path) {
        struct open_how how = {
                .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
        };
        return (int)syscall(SYS_openat2, share, path, &how, sizeof(how));
}

static int mark(int folder, const char *name) {
        static const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
                                                 { GUARD_WAKE_SECONDS, GUARD_WAKE_NANOSECONDS } };
        return utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

static void wake_one(int share, const char *path) {
        const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
        scoped_free char *above = slash ? must(strndup(path, (size_t)(slash - path))) : xstrdup(".");
        scoped_fd folder = open_folder(share, above);
        if (folder < 0 || streq(name, ".."))
                return;

        struct stat status;
        if (!*name || mark(folder, name) < 0) {
                mark(folder, "."); /* of a file that is gone, only its folder can tell */
        } else if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode)) {
                int file = openat(folder, name, GUARD_WAKE_FLAGS | O_NOFOLLOW | O_CLOEXEC);
                fd_close(&file);
        }
}

static int wake_work(void *userdata, Error *error) {
        const WakeParams *params = ((const Wake *)userdata)->params;
        scoped_free char *place = xasprintf(MOUNTS_SHARES "/%s", params->tag);
        scoped_fd share = open(place, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (share < 0)
                return error_system(error, errno, "cannot open the share %s", params->tag);
        for (size_t i = 0; i < json_array_size(params->paths); i++)
                wake_one(share, json_string_value(json_array_get(params->paths, i)));
        return 0;
}

static void on_woken(const Error *error, void *userdata) {
        scoped_free Wake *wake = userdata;
        rpc_call_finish(wake->call, error ? -error->code : 0, NULL, error);
}

static int handle_wake(RpcCall *call, const void *params, json_t **result, Error *error) {
        Wake *wake = xnew(Wake);
        *wake = (Wake){ call, params };
        job_start(wake_work, on_woken, wake, WAKE_TIMEOUT_MS);
        return RPC_LATER;
}

static const RpcField wake_fields[] = {
        { "tag", RPC_NAME, RPC_REQUIRED, offsetof(WakeParams, tag), "The device of a guarded share." },
        { "paths", RPC_LIST, RPC_REQUIRED, offsetof(WakeParams, paths), "What was saved, below the share.",
          .item = &(const RpcField){ .type = RPC_STRING } },
        { 0 },
};

const RpcMethod wake_methods[] = {
        { "folder.wake", handle_wake, wake_fields, sizeof(WakeParams), "Wakes the watchers of these files." },
        { 0 },
};
