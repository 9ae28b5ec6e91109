/* Keeps this machine's ports across its restarts. */
#include <string.h>
#include <sys/stat.h>

#include "client/remote/forward.h"
#include "client/remote/rendezvous.h"
#include "proto/io.h"
#include "proto/limits.h"

static char *record_path(void) {
        const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
        scoped_free char *name = rendezvous_name();
        if (state && *state == '/')
                return xasprintf("%s/sbx/ports/%s.json", state, name);
        return home && *home == '/' ? xasprintf("%s/.local/state/sbx/ports/%s.json", home, name) : NULL;
}

json_t *forward_record_load(void) {
        scoped_free char *path = record_path(), *text = NULL;
        return path && file_read(path, LIMIT_SETTINGS_BYTES, &text, NULL, NULL) == 0 ? json_loads(text, 0, NULL) : NULL;
}

int forward_record_save(const json_t *ports, Error *error) {
        scoped_free char *path = record_path(), *text = must(json_dumps(ports, 0));
        if (!path)
                return error_set(error, ENOENT, NULL, "HOME names no folder");
        for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
                *slash = '\0';
                mkdir(path, 0700);
                *slash = '/';
        }
        return file_replace(path, text, strlen(text), 0600, error);
}
