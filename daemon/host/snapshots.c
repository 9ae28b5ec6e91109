#include "daemon/host/snapshots.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "proto/io.h"
#include "proto/log.h"
#include "proto/schema.h"

#define DETAILS "details.json"
#define DETAILS_BYTES (16 * MIB)
#define FORMAT 1

int snapshot_commit(Host *host, DiskSet set, const json_t *details, Error *error) {
        json_auto_t *stored = must(json_deep_copy(details));
        json_object_set_new(stored, "format", json_integer(FORMAT));
        scoped_free char *text = must(json_dumps(stored, JSON_COMPACT)), *folder = disk_set_path(host, set, "");
        scoped_free char *draft = disk_set_path(host, set, DETAILS ".new"), *path = disk_set_path(host, set, DETAILS);

        int r = file_replace(draft, text, strlen(text), 0600, error);
        if (r == 0 && (files_sync(draft) < 0 || rename(draft, path) < 0 || files_sync(folder) < 0))
                return error_system(error, errno, "cannot write %s", path);
        return r;
}

int snapshot_read(Host *host, DiskSet set, json_t **out, Error *error) {
        scoped_free char *path = disk_set_path(host, set, DETAILS), *text = NULL;
        int r = file_read(path, DETAILS_BYTES, &text, NULL, error);
        if (r < 0)
                return r;

        json_auto_t *details = json_loads(text, 0, NULL);
        if (json_get_uint(details, "format") > FORMAT)
                return error_set(error, EOPNOTSUPP, NULL, "%s is from a newer sbxd", path);
        if (!json_get_string(details, "name") || !json_get_string(details, "image") ||
            !json_is_object(json_object_get(details, "setup")))
                return error_set(error, EBADMSG, NULL, "%s is damaged", path);
        *out = ptr_move(&details);
        return 0;
}

int snapshot_rename(Host *host, DiskSet from, DiskSet to, Error *error) {
        scoped_free char *source = disk_set_path(host, from, ""), *target = disk_set_path(host, to, "");
        if (rename(source, target) < 0)
                return error_system(error, errno, "cannot make %s", target);
        return disk_set_sync(host, to, error);
}

int snapshot_discard(Host *host, DiskSet set, Error *error) {
        scoped_free char *folder = disk_set_path(host, set, ""), *details = disk_set_path(host, set, DETAILS);
        if ((unlink(details) < 0 || files_sync(folder) < 0) && errno != ENOENT)
                return error_system(error, errno, "cannot remove %s", details);
        return files_remove_tree(folder, error);
}

static int list_ids(Host *host, const char *sandbox, char (**ids)[ID_SIZE], size_t *count, Error *error) {
        scoped_free char *folder = disks_path(host, sandbox, SNAPSHOTS_FOLDER);
        return files_list_ids(folder, ids, count, error);
}

int snapshots_read(Host *host, const char *sandbox, json_t **out, Error *error) {
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        int r = list_ids(host, sandbox, &ids, &count, error);
        if (r < 0)
                return r;

        json_t *list = *out = json_array();
        for (size_t i = 0; i < count; i++) {
                DiskSet set = { sandbox, ids[i] };
                json_t *details = NULL;
                Error problem;
                r = snapshot_read(host, set, &details, &problem);
                if (r == -ENOENT)
                        continue;
                if (r < 0)
                        details = json_pack("{ss ss}", "name", ids[i], "problem", problem.message);
                json_object_update_new(details, json_pack("{ss sI}", "id", ids[i], "disk_bytes",
                                                          (json_int_t)disk_set_bytes(host, set)));

                /* By number, since the clock can be set back. */
                size_t at = json_array_size(list);
                while (at > 0 &&
                       json_get_uint(json_array_get(list, at - 1), "number") > json_get_uint(details, "number"))
                        at--;
                json_array_insert_new(list, at, details);
        }
        return 0;
}

uint64_t snapshots_bytes(Host *host, const char *sandbox) {
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        uint64_t bytes = 0;
        list_ids(host, sandbox, &ids, &count, NULL);
        for (size_t i = 0; i < count; i++)
                bytes += disk_set_bytes(host, (DiskSet){ sandbox, ids[i] });
        return bytes;
}

static void sweep(Host *host, DiskSet set) {
        scoped_free char *details = disk_set_path(host, set, DETAILS);
        Error error;
        if (access(details, F_OK) < 0 && errno == ENOENT && snapshot_discard(host, set, &error) < 0)
                log_warning("%s", error.message);
}

void snapshots_sweep(Host *host, const char *sandbox) {
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        list_ids(host, sandbox, &ids, &count, NULL);
        for (size_t i = 0; i < count; i++)
                sweep(host, (DiskSet){ sandbox, ids[i] });
        sweep(host, (DiskSet){ sandbox, SNAPSHOT_RESTORING });
}
