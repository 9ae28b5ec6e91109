#include "client/mcp/sources.h"

#include <string.h>
#include <unistd.h>

#include "client/catalogue/untrusted.h"
#include "client/mcp/toml.h"
#include "client/personal/encoding.h"
#include "client/personal/home.h"
#include "client/personal/pin.h"
#include "client/personal/strip.h"
#include "proto/io.h"
#include "proto/limits.h"

const Source sources[] = {
        { "claude", DIALECT_CLAUDE, "CLAUDE_CONFIG_DIR", ".", ".claude.json" },
        { "codex", DIALECT_CODEX, "CODEX_HOME", ".codex", "config.toml" },
        { "gemini", DIALECT_GEMINI, NULL, ".gemini", "settings.json" },
        { "opencode", DIALECT_OPENCODE, "XDG_CONFIG_HOME", ".config", "opencode/opencode.jsonc" },
        { "opencode", DIALECT_OPENCODE, "XDG_CONFIG_HOME", ".config", "opencode/opencode.json" },
        { "opencode", DIALECT_OPENCODE, "XDG_CONFIG_HOME", ".config", "opencode/config.json" },
        { 0 },
};

void settings_clear(Settings *settings) {
        free(ptr_move(&settings->path));
        json_decref(ptr_move(&settings->entries));
}

static int json_parse(const char *text, json_t **document, Error *error) {
        scoped_free char *plain = xstrdup(text);
        json_make_plain(plain);
        json_error_t fault;
        *document = plain[strspn(plain, " \t\r\n")] ? json_loads(plain, JSON_ALLOW_NUL, &fault) : json_object();
        /* jansson's own words would quote the file. */
        return *document ? 0 : error_set(error, EINVAL, NULL, "line %d is not valid JSON", fault.line);
}

/* Claude Code keeps what `claude mcp add` was told in a folder under that folder's path. */
static void entries_find(const json_t *document, Settings *settings) {
        static const char *const keys[] = { "mcpServers", "mcp_servers", "mcp" };
        scoped_free char *here = getcwd(NULL, 0);
        const json_t *project = here ? json_object_get(json_object_get(document, "projects"), here) : NULL;
        const char *key = keys[settings->dialect == DIALECT_CODEX ? 1 : settings->dialect == DIALECT_OPENCODE ? 2 : 0];
        settings->entries = json_object();
        json_object_update(settings->entries, json_object_get(document, key));
        if (settings->dialect == DIALECT_CLAUDE)
                json_object_update(settings->entries, json_object_get(project, key));
}

static int settings_parse(const char *text, const Source *source, Settings *settings, Error *error) {
        json_auto_t *document = NULL;
        bool toml = source ? source->dialect == DIALECT_CODEX : ends_with(settings->path, ".toml");
        if ((toml ? toml_parse : json_parse)(skip_byte_order_mark(text), &document, error) < 0)
                return error_prefix(error, "%s", settings->path);

        bool opencode = json_object_get(document, "mcp") && !json_object_get(document, "mcpServers");
        settings->dialect = source     ? source->dialect
                            : toml     ? DIALECT_CODEX
                            : opencode ? DIALECT_OPENCODE
                                       : DIALECT_CLAUDE;
        entries_find(document, settings);
        return 0;
}

static bool is_shared(void *link, const char *path) {
        json_auto_t *answer = NULL;
        return link_call(link, "acceptance.get", json_pack("{ss}", "path", path), &answer, &(Error){ 0 }) < 0 ||
               json_get_string(answer, "writable_by");
}

int source_read(Link *link, const Source *source, Settings *settings, Error *error) {
        const char *named = getenv("HOME"), *moved = source->variable ? getenv(source->variable) : NULL;
        scoped_free char *home_path = named && *named == '/' ? realpath(named, NULL) : NULL, *text = NULL;
        scoped_free char *path = xasprintf("%s/%s", moved && *moved == '/' ? moved : source->folder, source->file);
        if (!home_path)
                return error_set(error, ENOENT, NULL, "HOME names no folder");

        Home home = { home_path, is_shared, link };
        scoped_place place = { 0 };
        int r = home_find(&home, NULL, path, &place, error);
        if (r == -ELOOP)
                return error_set(error, ELOOP, "Name the file that it leads to with --file.", "%s", error->message);
        if (r < 0)
                return r;
        if (!S_ISREG(place.status.st_mode))
                return error_set(error, EINVAL, NULL, "%s is not a regular file", place.path);

        if ((r = pin_read(place.fd, LIMIT_PERSONAL_BYTES, &text, NULL, error)) < 0)
                return error_system(error, r, "cannot read %s", place.path);
        *settings = (Settings){ .path = xstrdup(place.path), .vouched = home_vouches_for(&home, place.path) };
        return settings_parse(text, source, settings, error);
}

int source_read_file(const char *path, const Source *source, Settings *settings, Error *error) {
        scoped_free char *text = NULL;
        *settings = (Settings){ .path = realpath(path, NULL) };
        if (!settings->path)
                return error_system(error, errno, "cannot open %s", path);
        scoped_free char *folder = xstrdup(settings->path);
        char *name = strrchr(folder, '/');
        *name++ = '\0';
        int r = untrusted_read(*folder ? folder : "/", name, LIMIT_PERSONAL_BYTES, &text, NULL, error);
        return r < 0 ? r : settings_parse(text, source, settings, error);
}
