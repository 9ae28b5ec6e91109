/* Keeps the list of a sandbox's private copies, and has the guest show each at the path of its original. */
#include "daemon/core/setup/copy.h"

#include <string.h>

#include "daemon/core/folder-policy.h"
#include "daemon/core/grant.h"
#include "daemon/core/monitor/monitor.h"
#include "proto/copy.h"
#include "proto/log.h"
#include "proto/path.h"

typedef struct WantedCopy {
        const char *path;
        bool workspace, sent;
        json_t *remotes;
} WantedCopy;

static const RpcField url = { .type = RPC_STRING, .min = 1, .max = LIMIT_PATH_BYTES };

const RpcField copy_fields[] = {
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(WantedCopy, path), "The original, on the client's machine." },
        { "workspace", RPC_BOOL, RPC_OPTIONAL, offsetof(WantedCopy, workspace), "Commands start in it." },
        { "sent", RPC_BOOL, RPC_OPTIONAL, offsetof(WantedCopy, sent), "Its files are in the guest." },
        { "remotes", RPC_LIST, RPC_OPTIONAL, offsetof(WantedCopy, remotes), "The URLs of its git remotes.", 0,
          LIMIT_MONITOR_REMOTES, .item = &url },
        { 0 },
};

static json_t *copies_of(const json_t *setup) {
        return json_object_get(setup, "copies");
}

/* The size of the list if there is none. */
static size_t index_of(const json_t *copies, const char *key, const char *value) {
        size_t i = 0;
        while (i < json_array_size(copies) && !streq(json_get_string(json_array_get(copies, i), key), value))
                i++;
        return i;
}

static json_t *workspace_copy(const json_t *copies) {
        for (size_t i = 0; i < json_array_size(copies); i++)
                if (json_get_bool(json_array_get(copies, i), "workspace"))
                        return json_array_get(copies, i);
        return NULL;
}

const char *workspace_path(const Sandbox *sandbox) {
        const Grant *shared = grant_workspace(sandbox);
        return shared ? shared->path : json_get_string(workspace_copy(copies_of(sandbox->setup)), "path");
}

int copies_check_workspace(const Sandbox *sandbox, Error *error) {
        const json_t *copy = workspace_copy(copies_of(sandbox->setup));
        if (!copy || json_get_bool(copy, "sent"))
                return 0;
        scoped_free char *hint = xasprintf("`sbxctl run -n %s` sends it again.", sandbox->name);
        return error_set(error, EBUSY, hint, "the copy of %s has not arrived in '%s'", json_get_string(copy, "path"),
                         sandbox->name);
}

static int check_new(const json_t *copies, const char *path, bool force, Error *error) {
        int r = folder_policy_check(&(FolderPolicy){ .own_folders = (const char *const[]){ NULL } }, path, error);
        if (r < 0 && !(r == -EPERM && force))
                return r;
        if (path_within(GUEST_COPIES, path) || path_within(path, GUEST_COPIES))
                return error_set(error, EINVAL, "Copy another folder.", "%s would cover the guest's own files", path);
        if (json_array_size(copies) >= LIMIT_COPIES)
                return error_set(error, EDQUOT, "Copy a folder that holds several.",
                                 "a sandbox can have at most %d copies", LIMIT_COPIES);
        for (size_t i = 0; i < json_array_size(copies); i++) {
                const char *other = json_get_string(json_array_get(copies, i), "path");
                if (path_within(path, other) || path_within(other, path))
                        return error_set(error, EINVAL, "Copy only the outer folder.",
                                         "the copies of %s and %s would overlap", path, other);
        }
        return 0;
}

static int add(json_t *copies, const WantedCopy *wanted, bool force, Error *error) {
        scoped_free char *path = path_absolute("/", wanted->path);
        json_t *copy = json_array_get(copies, index_of(copies, "path", path));
        if (!copy) {
                char id[ID_SIZE];
                int r = check_new(copies, path, force, error);
                if (r < 0)
                        return r;
                random_hex(id, sizeof(id));
                copy = json_pack("{ss ss sb sb}", "path", path, "id", id, "workspace", false, "sent", false);
                json_array_append_new(copies, copy);
        }
        if (wanted->workspace) {
                json_object_set_new(workspace_copy(copies), "workspace", json_false());
                json_object_set_new(copy, "workspace", json_true());
        }
        if (wanted->sent)
                json_object_set_new(copy, "sent", json_true());
        return 0;
}

static int check_apart(const json_t *copies, const char *shared, bool writable, Error *error) {
        scoped_free char *folded = path_absolute("/", shared);
        for (size_t i = 0; i < json_array_size(copies); i++) {
                const char *path = json_get_string(json_array_get(copies, i), "path");
                if (streq(path, folded) || (writable && path_within(path, folded)) || path_within(folded, path))
                        return error_set(error, EINVAL, "Share a folder or copy it, but not both.",
                                         "the shared folder %s would overlap the private copy of %s", folded, path);
        }
        return 0;
}

int copies_check_share(const Sandbox *sandbox, const char *path, bool writable, Error *error) {
        return check_apart(copies_of(sandbox->setup), path, writable, error);
}

bool copies_have_arrived(const Sandbox *sandbox) {
        const json_t *copies = copies_of(sandbox->setup);
        for (size_t i = 0; i < json_array_size(copies); i++)
                if (json_get_bool(json_array_get(copies, i), "sent"))
                        return true;
        return false;
}

static int check_shares(const Sandbox *sandbox, const SandboxSettings *settings, const json_t *copies, Error *error) {
        const Grant *grant = settings->no_workspace ? NULL : grant_workspace(sandbox);
        const char *shared = settings->workspace ? settings->workspace : grant ? grant->path : NULL;
        if (shared && workspace_copy(copies))
                return error_set(error, EINVAL,
                                 "Make another sandbox, or first take its workspace away: --no-workspace.",
                                 "'%s' cannot both share %s and work on a private copy", sandbox->name, shared);

        int r = shared ? check_apart(copies, shared, true, error) : 0;
        for (size_t i = 0; r == 0 && i < json_array_size(settings->mounts); i++) {
                const json_t *mount = json_array_get(settings->mounts, i);
                r = check_apart(copies, json_get_string(mount, "path"), json_get_bool(mount, "writable"), error);
        }
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (r == 0 && settings->copies && !grant->workspace)
                        r = check_apart(copies, grant->path, grant->writable, error);
        return r;
}

int copies_plan(const Sandbox *sandbox, const SandboxSettings *settings, json_t *setup, Error *error) {
        json_t *copies = must(json_deep_copy(copies_of(setup)));
        json_object_set_new(setup, "copies", copies);
        for (size_t i = 0; i < json_array_size(settings->remove_copies); i++) {
                const char *path = json_string_value(json_array_get(settings->remove_copies, i));
                if (json_array_remove(copies, index_of(copies, "path", path)) < 0)
                        return error_set(error, ENOENT, "`sbxctl show` lists its copies.", "'%s' has no copy of %s",
                                         sandbox->name, path);
        }
        /* It stays a copy, so that its work can still be applied. */
        if (settings->no_workspace)
                json_object_set_new(workspace_copy(copies), "workspace", json_false());

        for (size_t i = 0; i < json_array_size(settings->copies); i++) {
                WantedCopy wanted = { 0 };
                int r = rpc_decode(copy_fields, json_array_get(settings->copies, i), &wanted, error);
                if (r < 0 || (r = add(copies, &wanted, settings->force, error)) < 0)
                        return r;
        }
        return check_shares(sandbox, settings, copies, error);
}

/* No gate sees a read on the guest's own disk, so a copy beside the workspace counts as read when it is made. */
int copies_tell_monitor(Sandbox *sandbox, const SandboxSettings *settings, const json_t *before, const json_t *planned,
                        Error *error) {
        const json_t *earlier = copies_of(before);
        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(settings->copies); i++) {
                WantedCopy wanted = { 0 };
                if ((r = rpc_decode(copy_fields, json_array_get(settings->copies, i), &wanted, error)) < 0)
                        break;
                scoped_free char *path = path_absolute("/", wanted.path);
                if (wanted.sent && index_of(earlier, "path", path) < json_array_size(earlier))
                        continue;
                if (!streq(path, json_get_string(workspace_copy(copies_of(planned)), "path")))
                        r = monitor_read_private(sandbox, path, error);
                if (r == 0)
                        r = monitor_note_copy(sandbox, path, wanted.remotes, error);
        }
        return r;
}

/* Longer than a share's tag, by which the guest's list of folders tells the two apart. */
static json_t *tag_of(const json_t *copy) {
        return json_sprintf("copy-%s", json_get_string(copy, "id"));
}

static int show(Machine *machine, const json_t *copy, Error *error) {
        json_t *params =
                json_pack("{so sO sb so}", "tag", tag_of(copy), "path", json_object_get(copy, "path"), "writable", true,
                          "source", json_sprintf(GUEST_COPIES "/%s/tree", json_get_string(copy, "id")));
        return guest_call(machine, "folder.mount", params, 3 * GUEST_TIMEOUT_MS, NULL, error);
}

static bool is_sent_in(const json_t *copies, const json_t *copy) {
        return json_get_bool(json_array_get(copies, index_of(copies, "id", json_get_string(copy, "id"))), "sent");
}

int copies_apply(Sandbox *sandbox, const json_t *before, Error *error) {
        if (!sandbox->machine || sandbox->machine->halting || !sandbox->machine->connected)
                return 0;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        json_auto_t *now = json_incref(copies_of(sandbox->setup));
        size_t i;
        json_t *copy;
        int r = 0;
        json_array_foreach(copies_of(before), i, copy)
                if (r == 0 && json_get_bool(copy, "sent") && !is_sent_in(now, copy))
                        r = guest_call(machine, "folder.unmount", json_pack("{so}", "tag", tag_of(copy)),
                                       GUEST_TIMEOUT_MS, NULL, error);
        json_array_foreach(now, i, copy)
                if (r == 0 && json_get_bool(copy, "sent") && !is_sent_in(copies_of(before), copy))
                        r = show(machine, copy, error);
        return r < 0 ? error_prefix(error, "the guest follows the change of its copies only after a restart") : 0;
}

int copies_tell_guest(Machine *machine, Error *error) {
        json_auto_t *copies = json_incref(copies_of(machine->sandbox->setup));
        size_t i;
        json_t *copy;
        json_array_foreach(copies, i, copy) {
                int r = json_get_bool(copy, "sent") ? show(machine, copy, error) : 0;
                if (r == -ENOTCONN)
                        return r;
                if (r < 0)
                        log_warning("%s: a private copy cannot be mounted", machine->sandbox->name);
        }
        return 0;
}
