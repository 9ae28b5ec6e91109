/* All that a guard can ask of sbxd. Every field is untrusted, and a method acts only within the grant that the
 * connection belongs to, but for objects.keep, which asks another guard of the same sandbox. */
#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/guard/guard-private.h"
#include "daemon/core/monitor/monitor.h"
#include "proto/guard-link.h"
#include "proto/path.h"

#define WAKE_PATHS_MAX 256
#define WAKE_BYTES_MAX (128 * KIB)
#define WAKE_TIMEOUT_MS 5000
#define KEEP_TIMEOUT_MS (LIMIT_GUARD_ANSWER_SECONDS * UINT64_C(1000))

typedef struct OnPath {
        const char *path;
        GuestText change;
        bool repository;
} OnPath;

#define PATH_FIELD \
        { "path", RPC_STRING, RPC_REQUIRED, offsetof(OnPath, path), NULL, 0, LIMIT_PATH_BYTES }

/* For a call that runs as a task: its share may have ended since the call arrived. */
static int subject_of(RpcCall *call, const OnPath *asked, char **path, Error *error) {
        const Grant *grant = rpc_call_userdata(call);
        const Machine *machine = grant->sandbox->machine;
        if (task_is_cancelled() || grant->revoked || !machine)
                return error_set(error, ECANCELED, NULL, "the share has ended");
        return guard_full_path(grant, asked->path, path, error);
}

static Sandbox *sandbox_of(RpcCall *call) {
        return ((Grant *)rpc_call_userdata(call))->sandbox;
}

static const RpcField write_fields[] = {
        PATH_FIELD,
        { "change", RPC_GUEST_TEXT, RPC_REQUIRED, offsetof(OnPath, change), NULL, 0, LIMIT_PROTECTED_CHANGE_BYTES },
        { 0 },
};

static int write_ask(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *path = NULL;
        int r = subject_of(call, params, &path, error);
        return r < 0 ? r : write_request(sandbox_of(call), path, ((const OnPath *)params)->change, result, error);
}

static const RpcField private_fields[] = { PATH_FIELD, { 0 } };

static int file_private(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *path = NULL;
        int r = subject_of(call, params, &path, error);
        return r < 0 ? r : monitor_read_private(sandbox_of(call), path, error);
}

static const RpcField destroy_fields[] = {
        PATH_FIELD,
        { "repository", RPC_BOOL, RPC_OPTIONAL, offsetof(OnPath, repository) },
        { 0 },
};

static int file_destroy(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *path = NULL;
        int r = subject_of(call, params, &path, error);
        if (r < 0)
                return r;
        return monitor_judge_deletion(sandbox_of(call), path, ((const OnPath *)params)->repository, result, error);
}

typedef struct Keep {
        const char *git_folder;
        json_t *blobs;
} Keep;

static const RpcField keep_fields[] = {
        { "git_folder", RPC_STRING, RPC_REQUIRED, offsetof(Keep, git_folder), NULL, 1, LIMIT_PATH_BYTES },
        { "blobs", RPC_LIST, RPC_REQUIRED, offsetof(Keep, blobs), NULL, 1, KEEP_BLOBS,
          .item = &(const RpcField){ .type = RPC_STRING, .min = KEEP_BLOB_DIGITS, .max = KEEP_BLOB_DIGITS } },
        { 0 },
};

/* Passes the question on to the guard through which this sandbox can write that git folder. Only a yes or no returns.
 */
static int objects_keep(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Keep *keep = params;
        if (task_is_cancelled())
                return error_set(error, ECANCELED, NULL, "the share has ended");
        scoped_free char *folder = path_absolute("/", keep->git_folder);
        Grant *holder = NULL, *grant;
        TAILQ_FOREACH(grant, &sandbox_of(call)->grants, link)
                if (grant->guard && grant->writable && !grant->file && !grant->revoked &&
                    path_within(folder, grant->path) && (!holder || path_within(grant->path, holder->path)))
                        holder = grant;

        json_auto_t *untrusted = NULL;
        if (holder) {
                const char *rest = folder + strlen(holder->path) + !streq(folder, holder->path);
                guard_call(holder, "objects.keep", json_pack("{ss sO}", "git_folder", rest, "blobs", keep->blobs),
                           KEEP_TIMEOUT_MS, &untrusted, NULL);
        }
        *result = json_pack("{sb}", "kept", json_get_bool(untrusted, "kept"));
        return 0;
}

typedef struct Batch {
        json_t *items;
} Batch;

static const RpcField wake_fields[] = {
        { "paths", RPC_LIST, RPC_REQUIRED, offsetof(Batch, items),
          .item = &(const RpcField){ .type = RPC_STRING, .max = LIMIT_PATH_BYTES } },
        { 0 },
};

static json_t *wake_take(json_t *waiting) {
        json_t *paths = json_array();
        size_t bytes = 0;
        for (void *first; bytes < WAKE_BYTES_MAX && (first = json_object_iter(waiting));) {
                json_t *path = json_string(json_object_iter_key(first));
                bytes += json_dumpb(path, NULL, 0, JSON_ENCODE_ANY);
                json_array_append_new(paths, path);
                json_object_del(waiting, json_string_value(path));
        }
        return paths;
}

/* One call at a time, so that a guest that does not answer holds up nothing else. The first caller serves the rest. */
static int file_wake(RpcCall *call, const void *params, json_t **result, Error *error) {
        Grant *grant = rpc_call_userdata(call);
        const json_t *paths = ((const Batch *)params)->items;
        if (!grant->live || !grant->guard)
                return 0;

        bool first = !grant->guard->to_wake;
        if (first)
                grant->guard->to_wake = json_object();
        json_auto_t *waiting = json_incref(grant->guard->to_wake);
        for (size_t i = 0; i < json_array_size(paths) && json_object_size(waiting) < WAKE_PATHS_MAX; i++)
                json_object_set_new(waiting, json_string_value(json_array_get(paths, i)), json_true());

        while (first && grant->guard && grant->guard->to_wake == waiting) {
                Machine *machine = grant->sandbox->machine;
                if (json_object_size(waiting) > 0 && machine && machine->connected)
                        guest_call(machine, "folder.wake",
                                   json_pack("{ss so}", "tag", grant->share, "paths", wake_take(waiting)),
                                   WAKE_TIMEOUT_MS, NULL, NULL);
                else
                        json_decref(ptr_move(&grant->guard->to_wake));
        }
        return 0;
}

typedef struct Reported {
        AuditEntry entry;
        uint64_t count;
} Reported;

static const RpcField reported_fields[] = {
        { "gate", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.gate),
          .choices = (const char *const[]){ "file", NULL } },
        { "action", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.action), NULL, 1, REPORT_ACTION_BYTES },
        { "target", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.target), NULL, 0, REPORT_TARGET_BYTES },
        { "decision", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.decision),
          .choices = (const char *const[]){ "allow", "deny", NULL } },
        { "detail", RPC_STRING, RPC_OPTIONAL, offsetof(Reported, entry.detail), NULL, 0, REPORT_DETAIL_BYTES },
        { "count", RPC_UINT, RPC_OPTIONAL, offsetof(Reported, count), NULL, 1, UINT32_MAX },
        { 0 },
};

static const RpcField report_fields[] = {
        { "events", RPC_LIST, RPC_REQUIRED, offsetof(Batch, items), NULL, 0, REPORT_BATCH_EVENTS,
          .item = &(const RpcField){ .type = RPC_OBJECT, .fields = reported_fields } },
        { 0 },
};

/* A failure leaves the events unacknowledged, and once the guard's budget is spent, its operations wait. */
static int audit_report(RpcCall *call, const void *params, json_t **result, Error *error) {
        Grant *grant = rpc_call_userdata(call);
        const json_t *events = ((const Batch *)params)->items;
        for (size_t i = 0; i < json_array_size(events); i++) {
                Reported event = { .entry = { .by = "guard", .session = grant->session }, .count = 1 };
                int r = rpc_decode(reported_fields, json_array_get(events, i), &event, error);
                if (r < 0)
                        return r;

                /* A path that was cut short may end in "..". Refusing it would stall all later events. */
                scoped_free char *path = NULL;
                guard_full_path(grant, event.entry.target, &path, NULL);
                event.entry.target = path ? path : grant->path;
                r = audit_record_many(grant->sandbox, &event.entry, event.count, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

const RpcMethod guard_methods[] = {
        { "audit.report", audit_report, report_fields, sizeof(Batch) },
        { "write.ask", write_ask, write_fields, sizeof(OnPath), .flags = GUARD_METHOD_WAITS },
        { "file.private", file_private, private_fields, sizeof(OnPath), .flags = GUARD_METHOD_WAITS },
        { "file.destroy", file_destroy, destroy_fields, sizeof(OnPath), .flags = GUARD_METHOD_WAITS },
        { "objects.keep", objects_keep, keep_fields, sizeof(Keep), .flags = GUARD_METHOD_WAITS },
        { "file.wake", file_wake, wake_fields, sizeof(Batch), .flags = GUARD_METHOD_WAITS },
        { 0 },
};
