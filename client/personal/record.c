#include "client/personal/record.h"

#include <string.h>
#include <sys/stat.h>

#include "client/personal/encoding.h"
#include "client/print.h"
#include "proto/io.h"
#include "proto/limits.h"

static char *record_path(const char *home, const Link *link, const json_t *sandbox) {
        const char *state = getenv("XDG_STATE_HOME");
        scoped_free char *folder = state && *state == '/' ? xstrdup(state) : xasprintf("%s/.local/state", home);
        scoped_free char *daemon = digest_of(link->socket, strlen(link->socket));
        return xasprintf("%s/sbx/copied/%s-%.8s.json", folder, text_of(sandbox, "name"), daemon);
}

json_t *record_load(const char *home, const Link *link, const json_t *sandbox) {
        scoped_free char *path = record_path(home, link, sandbox), *text = NULL;
        json_auto_t *record =
                file_read(path, LIMIT_SETTINGS_BYTES, &text, NULL, NULL) == 0 ? json_loads(text, 0, NULL) : NULL;
        /* The name may have passed to a new sandbox. */
        if (streq(json_get_string(record, "created"), text_of(sandbox, "created")) &&
            json_is_object(json_object_get(record, "registries")))
                return ptr_move(&record);
        return json_pack("{ss s{}}", "created", text_of(sandbox, "created"), "registries");
}

int record_save(const char *home, const Link *link, const json_t *sandbox, const json_t *record, Error *error) {
        scoped_free char *path = record_path(home, link, sandbox), *text = must(json_dumps(record, 0));
        for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
                *slash = '\0';
                mkdir(path, 0700);
                *slash = '/';
        }
        return file_replace(path, text, strlen(text), 0600, error);
}
