#include "guest-agent/managed.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/etc.h"
#include "proto/io.h"

#define MARK "Written by sbxd" /* in the first line */
#define FILES_MAX 64

typedef struct Files {
        json_t *files;
} Files;

static bool is_ours(const char *path) {
        scoped_free char *text = NULL;
        int r = file_read(path, ETC_FILE_BYTES_MAX, &text, NULL, NULL);
        return r == -ENOENT || (r == 0 && memmem(text, strcspn(text, "\n"), MARK, strlen(MARK)));
}

static int file_set(const char *path, const char *text, Error *error) {
        if (!is_ours(path))
                return 0;
        if (!text) {
                unlink(path);
                return 0;
        }
        scoped_free char *folder = must(strndup(path, (size_t)(strrchr(path, '/') - path)));
        mkdir(folder, 0755);
        return etc_write(path, text, strlen(text), 0644, error);
}

static int handle_files(RpcCall *call, const void *params, json_t **result, Error *error) {
        const char *path;
        json_t *text;
        int r = 0;
        json_object_foreach(((const Files *)params)->files, path, text)
                if (r == 0 && path[0] == '/')
                        r = file_set(path, json_string_value(text), error);
        return r;
}

static const RpcField files_fields[] = {
        { "files", RPC_MAP, RPC_REQUIRED, offsetof(Files, files), "From a path to its text, or to null for none.", 0,
          FILES_MAX, .item = &(const RpcField){ .type = RPC_JSON } },
        { 0 },
};

const RpcMethod managed_methods[] = {
        { "guest.files", handle_files, files_fields, sizeof(Files), "Writes or removes files that are sbxd's." },
        { 0 },
};
