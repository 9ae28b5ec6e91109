#include "client/catalogue/profile.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/path.h"
#include "proto/rule.h"
#include "proto/units.h"

#define CHOICES(...)                       \
        .choices = (const char *const[]) { \
                __VA_ARGS__, NULL          \
        }
#define LIST_OF(field) RPC_LIST, .max = LIMIT_PROFILE_ENTRIES, .item = &(field)

static const RpcField word = { .type = RPC_STRING, .min = 1, .max = LIMIT_PATH_BYTES };
static const RpcField name = { .type = RPC_NAME };
static const RpcField cache = { .type = RPC_STRING, CHOICES("npm", "pip", "maven", "cargo", "go") };

static const RpcField rule_fields[] = {
        { "rule", RPC_STRING, RPC_REQUIRED, .min = 1, .max = LIMIT_RULE_BYTES },
        { "lan", RPC_BOOL },
        { "methods", RPC_LIST, .max = LIMIT_RULE_PARTS, .item = &word },
        { "paths", RPC_LIST, .max = LIMIT_RULE_PARTS, .item = &word },
        { 0 },
};
static const RpcField rule = { .type = RPC_OBJECT, .fields = rule_fields, .shorthand = "rule" };

static const RpcField mount_fields[] = {
        { "path", RPC_STRING, RPC_REQUIRED, .min = 1, .max = LIMIT_PATH_BYTES },
        { "writable", RPC_BOOL },
        { 0 },
};
static const RpcField mount = { .type = RPC_OBJECT, .fields = mount_fields, .shorthand = "path" };

/* A file is shown in this order before it is accepted. What gives most access comes last, next to the question, where
 * a long script cannot push it off the screen. */
const RpcField profile_fields[] = {
        { "setup_script", RPC_STRING, .max = LIMIT_SETUP_SCRIPT_BYTES },
        { "env", RPC_ENV },
        { "label", RPC_STRING, .max = LIMIT_LABEL_BYTES },
        { "cpus", RPC_UINT, .min = 1 },
        { "memory", RPC_SIZE },
        { "disk", RPC_SIZE },
        { "distribution", RPC_STRING, CHOICES("debian", "ubuntu") },
        { "init", RPC_STRING, CHOICES("sbx", "systemd") },
        { "packages", LIST_OF(word) },
        { "tools", LIST_OF(word) },
        { "local", LIST_OF(word) },
        { "hide", LIST_OF(word) },
        { "caches", LIST_OF(cache) },
        { "host_config", RPC_BOOL },
        { "agents", LIST_OF(name) },
        { "ask", RPC_BOOL },
        { "offline", RPC_BOOL },
        { "allow", LIST_OF(rule) },
        { "secrets", LIST_OF(word) },
        { "unhide", LIST_OF(word) },
        { "guard", RPC_BOOL },
        { "copy", RPC_BOOL },
        { "mounts", LIST_OF(mount) },
        { 0 },
};

typedef struct Reader {
        const Settings *file;
        const char *folder;
        json_t *origins;
        Error *error;
} Reader;

void profile_add_origin(json_t *origins, const Settings *file, const char *place, const char *key, const char *entry) {
        scoped_free char *where = xasprintf("%s:%zu: %s", file->path, settings_line(file, place), place);
        text_make_utf8(where);
        json_array_append_new(origins, json_pack("{ss ss* ss}", "key", key, "entry", entry, "where", where));
}

static json_t *read_rule(const json_t *written, Error *error) {
        const char *text = json_get_string(written, "rule");
        HostPattern pattern;
        if (text[0] != '@' && host_pattern_parse(text, &pattern, error) < 0)
                return NULL;
        return json_deep_copy(written);
}

static const char *mount_home;

void profile_set_mount_home(const char *home) {
        mount_home = home;
}

static json_t *read_mount(const json_t *written, const char *folder, Error *error) {
        scoped_free char *typed = xstrdup(json_get_string(written, "path"));
        const char *home = mount_home ? mount_home : getenv("HOME");
        bool writable = json_get_bool(written, "writable");
        if (!json_object_get(written, "writable") && (ends_with(typed, ":rw") || ends_with(typed, ":ro"))) {
                writable = ends_with(typed, ":rw");
                typed[strlen(typed) - strlen(":rw")] = '\0';
        }

        bool in_home = home && home[0] == '/' && starts_with(typed, "~/");
        if (!in_home && typed[0] != '/' && !folder) {
                error_format(error, EINVAL, "Start it with / or ~/.", "'%s' is not an absolute path", typed);
                return NULL;
        }
        scoped_free char *path = in_home ? path_absolute(home, typed + 2) : path_absolute(folder ? folder : "/", typed);
        json_t *read = json_pack("{ss sb}", "path", path, "writable", writable);
        if (!read)
                error_format(error, EINVAL, "Rename the folder.", "the path %s is not valid UTF-8", path);
        return read;
}

static json_t *read_secret(const json_t *written, Error *error) {
        if (env_name_is_valid(json_string_value(written)))
                return json_deep_copy(written);
        /* Not quoted: it may be the value. */
        error_format(error, EINVAL, "Name it like GH_TOKEN, and store its value with `sbxctl secret set`.",
                     "this is not the name of a secret");
        return NULL;
}

/* A small bare number was meant as MiB or GiB, and nothing tells which. */
static json_t *read_size(const json_t *written, Error *error) {
        const char *text = json_string_value(written);
        uint64_t bytes;
        if (size_parse(text, &bytes, error) < 0)
                return NULL;
        if (bytes < MIB && !text[strspn(text, "0123456789.")]) {
                error_format(error, EINVAL, "Write it like 512M or 4G.", "'%s' has no unit", text);
                return NULL;
        }
        return json_integer((json_int_t)bytes);
}

/* A single value, or one entry of a list. */
static json_t *read_value(Reader *reader, const RpcField *field, const char *place, const json_t *written) {
        json_t *value;
        if (field->item == &rule)
                value = read_rule(written, reader->error);
        else if (field->item == &mount)
                value = read_mount(written, reader->folder, reader->error);
        else if (streq(field->name, "secrets"))
                value = read_secret(written, reader->error);
        else if (field->type == RPC_SIZE)
                value = read_size(written, reader->error);
        else
                value = json_deep_copy(written);
        if (!value) {
                settings_blame(reader->file, place, reader->error);
                return NULL;
        }
        profile_add_origin(reader->origins, reader->file, place, field->name,
                           field->item ? profile_entry_name(value) : NULL);
        return value;
}

static json_t *read_list(Reader *reader, const RpcField *field, const char *place, const json_t *written) {
        json_auto_t *list = json_array();
        for (size_t i = 0; i < json_array_size(written); i++) {
                scoped_free char *here = xasprintf("%s[%zu]", place, i);
                if (json_array_append_new(list, read_value(reader, field, here, json_array_get(written, i))) < 0)
                        return NULL;
        }
        return json_incref(list);
}

int profile_read(const Settings *file, const char *place, const json_t *written, const char *folder, json_t **profile,
                 Error *error) {
        json_auto_t *read = json_object(), *origins = json_array();
        Reader reader = { file, folder, origins, error };
        for (const RpcField *field = profile_fields; field->name; field++) {
                const json_t *value = json_object_get(written, field->name);
                if (!value || json_is_null(value))
                        continue;
                scoped_free char *here = xasprintf("%s%s%s", place, *place ? "." : "", field->name);
                if (json_object_set_new(read, field->name,
                                        (field->item ? read_list : read_value)(&reader, field, here, value)) < 0)
                        return -EINVAL;
        }
        if (json_array_size(origins) > 0)
                json_object_set(read, PROFILE_ORIGINS, origins);
        *profile = ptr_move(&read);
        return 0;
}

int profile_parse(const char *path, const char *text, size_t size, const char *folder, json_t **profile, Error *error) {
        scoped(settings_free) Settings *file = NULL;
        int r = settings_parse(path, text, size, profile_fields, NULL, &file, error);
        return r < 0 ? r : profile_read(file, "", file->document, folder, profile, error);
}
