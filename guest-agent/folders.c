#include "guest-agent/folders.h"

#include <string.h>

#include "guest-agent/account.h"
#include "guest-agent/inodes.h"
#include "guest-agent/machine.h"
#include "guest-agent/mountpoint.h"
#include "guest-agent/mounts.h"
#include "guest-agent/session.h"
#include "proto/log.h"
#include "proto/path.h"

#define MOUNT_TIMEOUT_MS 40000
#define BIND_TIMEOUT_MS 20000
#define UNBIND_TIMEOUT_MS 5000
#define UNMOUNT_TIMEOUT_MS 20000

typedef struct FolderParams {
        const char *tag, *path, *session, *source;
        bool writable, in_home, file;
} FolderParams;

typedef struct Errand {
        JobWork *work;
        JobDone *done;
        void *userdata;
        uint64_t timeout_ms;
} Errand;

typedef struct Change {
        TAILQ_ENTRY(Change) link;
        Errand errand; /* either this, or a call */
        RpcCall *call;
        const FolderParams *params; /* without a path: unmount */
        Folder *folder;
        bool hangs; /* the folder's server did not answer in time */
        Error error;
} Change;

/* From the lowest layer to the highest. */
static struct FolderList folders = TAILQ_HEAD_INITIALIZER(folders);
static TAILQ_HEAD(, Change) changes = TAILQ_HEAD_INITIALIZER(changes);
static bool busy, rearranging;

static void changes_run(void);

bool folders_are_changing(void) {
        return rearranging;
}

static void set_rearranging(bool value) {
        rearranging = value;
        if (!rearranging)
                sessions_start_waiting();
}

static Folder *folder_find(const char *tag) {
        Folder *folder;
        TAILQ_FOREACH(folder, &folders, link)
                if (streq(folder->tag, tag))
                        return folder;
        return NULL;
}

/* Outer folders lie below inner ones. At one path, a session's own lies above the sandbox's, and new above old. */
static size_t folder_rank(const Folder *folder) {
        return 2 * strlen(folder->path) + (folder->only ? 1 : 0);
}

static Folder *folder_new(const FolderParams *params, View *only) {
        Folder *folder = xnew(Folder), *above;
        *folder = (Folder){ .tag = xstrdup(params->tag),
                            .path = path_absolute("/", params->path),
                            .source = xstrdup(params->source),
                            .writable = params->writable,
                            .file = params->file,
                            .only = only ? view_ref(only) : NULL };
        TAILQ_FOREACH(above, &folders, link)
                if (folder_rank(above) > folder_rank(folder)) {
                        TAILQ_INSERT_BEFORE(above, folder, link);
                        return folder;
                }
        TAILQ_INSERT_TAIL(&folders, folder, link);
        return folder;
}

static void folder_free(Folder *folder) {
        TAILQ_REMOVE(&folders, folder, link);
        view_unref(folder->only);
        free(folder->tag);
        free(folder->path);
        free(folder->source);
        free(folder);
}

static const char **paths_except(const Folder *except) {
        size_t count = 0;
        Folder *folder;
        TAILQ_FOREACH(folder, &folders, link)
                count++;

        const char **paths = xcalloc(count + 1, sizeof(*paths)), **next = paths;
        TAILQ_FOREACH(folder, &folders, link)
                if (folder != except)
                        *next++ = folder->path;
        return paths;
}

static void change_end(Change *change) {
        TAILQ_REMOVE(&changes, change, link);
        rpc_call_finish(change->call, -change->error.code, NULL, &change->error);
        free(change);
        inodes_watch(!TAILQ_EMPTY(&folders));
}

static void change_end_and_go_on(Change *change) {
        change_end(change);
        busy = false;
        changes_run();
}

/* Unmounting, which also undoes a mount that failed: unbind, then unmount. */

static int unmount_work(void *userdata, Error *error) {
        const Change *change = userdata;
        scoped_free const char **others = paths_except(change->folder);
        int r = view_enter(view_bare(), error);
        if (r < 0)
                return r;

        /* Removing the mount point also reaches namespaces that programs made for themselves. */
        mountpoint_remove(change->folder->path, others);
        mountpoints_record(others);
        return share_unmount(change->folder, error);
}

static void on_unmounted(const Error *error, void *userdata) {
        Change *change = userdata;
        if (error)
                log_warning("unmounting %s: %s", change->folder->path, error->message);
        folder_free(change->folder);
        change_end_and_go_on(change);
}

static int unbind_work(void *userdata, Error *error) {
        const Change *change = userdata;
        for (View *view = view_main(); view; view = view_next(view))
                if ((!change->folder->only || change->folder->only == view) &&
                    (view_enter(view, error) < 0 || layer_remove(view, change->folder, !change->hangs, error) < 0))
                        log_warning("%s", error->message);
        return 0;
}

static void on_unbound(const Error *error, void *userdata) {
        Change *change = userdata;
        if (error && !change->hangs) {
                change->hangs = true;
                job_start(unbind_work, on_unbound, change, UNBIND_TIMEOUT_MS);
                return;
        }
        set_rearranging(false);
        job_start(unmount_work, on_unmounted, change, UNMOUNT_TIMEOUT_MS);
}

static void unbind(Change *change) {
        set_rearranging(true);
        job_start(unbind_work, on_unbound, change, UNBIND_TIMEOUT_MS);
}

/* Mounting: mount, then bind. */

static void mount_failed(Change *change, const Error *error) {
        error_copy(&change->error, error);
        error_prefix(&change->error, "cannot mount %s", change->folder->path);
        unbind(change);
}

static int bind_in(const View *view, const Folder *folder, Error *error) {
        int r = view_enter(view, error);
        return r < 0 ? r : layer_add(view, folder, error);
}

static int bind_work(void *userdata, Error *error) {
        const Folder *folder = ((const Change *)userdata)->folder;
        int r = bind_in(folder->only ? folder->only : view_main(), folder, error);
        if (r < 0 || folder->only)
                return r;

        /* A session that has mounted something of its own over the path must not keep the folder from the others. */
        for (View *view = view_next(view_main()); view; view = view_next(view))
                if (bind_in(view, folder, error) < 0)
                        log_warning("%s", error->message);
        return 0;
}

static void on_bound(const Error *error, void *userdata) {
        if (error) {
                mount_failed(userdata, error);
                return;
        }
        set_rearranging(false);
        change_end_and_go_on(userdata);
}

static int mount_work(void *userdata, Error *error) {
        const Change *change = userdata;
        const Folder *folder = change->folder;
        scoped_free const char **paths = paths_except(NULL);
        int r = view_enter(view_bare(), error);
        if (r < 0)
                return r;

        if (change->params->in_home) {
                scoped_free char *inside = xasprintf("%s/", folder->path);
                account_make_parents(inside, machine_uid(), machine_gid());
        }
        /* Made on the disk even where another folder covers it, since that one may go first. */
        mountpoints_record(paths);
        r = (folder->file ? mountpoint_create_file : mountpoint_create)(folder->path, error);
        return r < 0 ? r : share_mount(folder, error);
}

static void on_mounted(const Error *error, void *userdata) {
        if (error) {
                mount_failed(userdata, error);
                return;
        }
        set_rearranging(true);
        job_start(bind_work, on_bound, userdata, BIND_TIMEOUT_MS);
}

static void on_errand_done(const Error *error, void *userdata) {
        scoped_free Change *change = userdata;
        TAILQ_REMOVE(&changes, change, link);
        set_rearranging(false);
        change->errand.done(error, change->errand.userdata);
        busy = false;
        changes_run();
}

static int errand_work(void *userdata, Error *error) {
        const Errand *errand = &((const Change *)userdata)->errand;
        return errand->work(errand->userdata, error);
}

/* Returns whether a job is running for it. */
static bool change_begin(Change *change) {
        if (!change->call) {
                set_rearranging(true);
                job_start(errand_work, on_errand_done, change, change->errand.timeout_ms);
                return true;
        }

        const FolderParams *params = change->params;
        change->folder = folder_find(params->tag);
        if (!params->path) {
                if (change->folder)
                        unbind(change);
                return change->folder;
        }
        if (change->folder || machine_check_ready(&change->error) < 0)
                return false;

        View *only = NULL;
        if (params->session && session_view(params->session, &only, &change->error) < 0)
                return false;
        change->folder = folder_new(params, only);
        job_start(mount_work, on_mounted, change, MOUNT_TIMEOUT_MS);
        return true;
}

static void changes_run(void) {
        Change *change, *next;
        TAILQ_FOREACH_SAFE(change, &changes, link, next) {
                busy = busy || change_begin(change);
                if (busy)
                        return;
                change_end(change);
        }
}

void folders_rearrange(JobWork *work, JobDone *done, void *userdata, uint64_t timeout_ms) {
        Change *change = xnew(Change);
        change->errand = (Errand){ work, done, userdata, timeout_ms };
        TAILQ_INSERT_TAIL(&changes, change, link);
        changes_run();
}

static int handle_change(RpcCall *call, const void *params, json_t **result, Error *error) {
        Change *change = xnew(Change);
        *change = (Change){ .call = call, .params = params };
        TAILQ_INSERT_TAIL(&changes, change, link);
        changes_run();
        return RPC_LATER;
}

static int handle_list(RpcCall *call, const void *params, json_t **result, Error *error) {
        json_t *tags = json_array();
        Folder *folder;
        TAILQ_FOREACH(folder, &folders, link)
                json_array_append_new(tags, json_string(folder->tag));
        *result = json_pack("{so}", "tags", tags);
        return 0;
}

static const RpcField mount_fields[] = {
        { "tag", RPC_NAME, RPC_REQUIRED, offsetof(FolderParams, tag), "The share's device." },
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(FolderParams, path), "Where it appears." },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(FolderParams, writable), "Mount it writable." },
        { "session", RPC_NAME, RPC_OPTIONAL, offsetof(FolderParams, session), "Only there. Default: everywhere." },
        { "source", RPC_PATH, RPC_OPTIONAL, offsetof(FolderParams, source), "A folder of the guest, not a device." },
        { "file", RPC_BOOL, RPC_OPTIONAL, offsetof(FolderParams, file), "Bind only its file of the same name." },
        { "in_home", RPC_BOOL, RPC_OPTIONAL, offsetof(FolderParams, in_home), "Its place is the user's own." },
        { 0 },
};

static const RpcField unmount_fields[] = {
        { "tag", RPC_NAME, RPC_REQUIRED, offsetof(FolderParams, tag), "The share's device." },
        { 0 },
};

const RpcMethod folder_methods[] = {
        { "folder.mount", handle_change, mount_fields, sizeof(FolderParams), "Mounts a share at its host path." },
        { "folder.unmount", handle_change, unmount_fields, sizeof(FolderParams), "Takes a share out of every view." },
        { "folder.list", handle_list, NULL, 0, "Names the shares that are mounted." },
        { 0 },
};
