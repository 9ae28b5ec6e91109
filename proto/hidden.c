/* The built-in names of secret files, and the matching of a user's globs. What hides ignores case, since some file
 * systems do; what reveals does not. */
#include "proto/hidden.h"

#include <fnmatch.h>
#include <string.h>

#include "proto/limits.h"

/* The first row that matches decides. */
static const struct {
        const char *glob;
        bool secret;
} names[] = {
        /* clang-format off */
        { "*.example", false }, { "*.sample", false }, { "*.template", false }, { "*.tmpl", false }, { "*.tpl", false },
        { "*.dist", false }, { "*.defaults", false }, { "*.schema", false }, { "*.pub", false }, { "*.d.ts", false },
        { ".env[-_]example", false }, { ".env[-_]sample", false }, { ".env[-_]template", false },
        { "example.env", false }, { "sample.env", false }, { "template.env", false },
        { "*.example.env", false }, { "*.sample.env", false },

        { "*.env", true }, { ".env[-._]*", true }, { ".dev.vars", true }, { ".dev.vars.*", true },
        { ".netrc", true }, { ".git-credentials", true }, { ".pgpass", true }, { ".pypirc", true },

        { "id_rsa*", true }, { "id_dsa*", true }, { "id_ecdsa*", true }, { "id_ed25519*", true }, { "ssh_host_*_key", true },
        { "*.p12", true }, { "*.pfx", true }, { "*.p8", true }, { "*.ppk", true }, { "*.jks", true },
        { "*priv*.key", true }, { "*priv*.pem", true }, { "pubkey.*", false }, { "*public.key", false },
        { "*public.pem", false }, { "*public[-_]key.pem", false }, { "*.key", true }, { "*key*.pem", true },
        /* Certificates, without which TLS would fail. */
        { "*cert.pem", false }, { "*certs.pem", false }, { "*chain.pem", false }, { "*bundle.pem", false },
        { "ca.pem", false }, { "roots.pem", false }, { "*.pem", true },
        /* clang-format on */
};

/* Every secret's name above has one of these. Most names have none, and need no row tried. */
static const char *const marks[] = { ".env", ".dev.", ".netrc", ".git-c", ".p", "id_", "key", ".jks" };

static bool has_mark(const char *name) {
        for (size_t i = 0; i < N_ELEMENTS(marks); i++)
                if (strstr(name, marks[i]))
                        return true;
        return false;
}

static bool name_is_secret(const char *name) {
        for (size_t i = 0; i < N_ELEMENTS(names); i++)
                if (fnmatch(names[i].glob, name, 0) == 0)
                        return names[i].secret;
        return false;
}

static void fold(char *text) {
        for (; *text; text++)
                if (*text >= 'A' && *text <= 'Z')
                        *text += 'a' - 'A';
}

/* Editors keep a file's content in NAME~, #NAME#, .NAME.swp and the like. */
static char *strip_editor_marks(char *name) {
        static const char *const endings[] = { "~", "#", ".swp", ".swo", ".bak", ".orig", ".old", ".save", ".tmp" };
        for (size_t i = 0; i < N_ELEMENTS(endings); i++)
                if (ends_with(name, endings[i])) {
                        name[strlen(name) - strlen(endings[i])] = '\0';
                        return name + (name[0] == '#' || starts_with(name, ".id_"));
                }
        return name;
}

static bool has_folder(const char *path, const char *name) {
        size_t length = strlen(name);
        for (const char *at = path; (at = strstr(at, name)); at++)
                if ((at == path || at[-1] == '/') && at[length] == '/')
                        return true;
        return false;
}

static bool is_built_in(const char *path) {
        const char *slash = strrchr(path, '/');
        scoped_free char *name = xstrdup(slash ? slash + 1 : path);
        fold(name);
        if (!has_mark(name) || !(name_is_secret(name) || name_is_secret(strip_editor_marks(name))))
                return false;
        /* Installed packages are public, and their installers must be able to remove them. A branch may be named x.key.
         */
        return !has_folder(path, "node_modules") && !has_folder(path, "site-packages") &&
               !(has_folder(path, ".git") && has_folder(path, "refs"));
}

/* A path or a glob, cut at its slashes. */
typedef struct Parts {
        char *text;
        char **at;
        size_t count;
} Parts;

static void parts_clear(Parts *parts) {
        free(parts->text);
        free(parts->at);
}
#define scoped_parts __attribute__((cleanup(parts_clear))) Parts

static Parts parts_split(const char *text, bool folded) {
        Parts parts = { .text = xstrdup(text), .at = xcalloc(strlen(text) / 2 + 1, sizeof(char *)) };
        if (folded)
                fold(parts.text);
        char *rest;
        for (char *part = strtok_r(parts.text, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
                if (!streq(part, "."))
                        parts.at[parts.count++] = part;
        return parts;
}

/* Whether the glob matches the first names of the path. Only the last `**` is ever retried, so the time is at most the
 * product of the lengths. With `folders_only`, the path's last name may not be the one that ends the match. */
static bool parts_match(const Parts *glob, const Parts *path, bool anywhere, bool folders_only) {
        size_t count = path->count - (folders_only && path->count), g = 0, p = 0, retry_g = 0, retry_p = 0;
        while (g < glob->count) {
                if (streq(glob->at[g], "**") && g + 1 < glob->count) {
                        anywhere = true;
                        retry_g = ++g;
                        retry_p = p;
                } else if (p < count && fnmatch(glob->at[g], path->at[p], 0) == 0) {
                        g++;
                        p++;
                } else if (anywhere && retry_p < count) {
                        g = retry_g;
                        p = ++retry_p;
                } else
                        return false;
        }
        return glob->count > 0;
}

/* Whether the glob names something inside this folder. */
static bool parts_lead_into(const Parts *glob, const Parts *path) {
        for (size_t i = 0; i < path->count; i++)
                if (i + 1 >= glob->count || fnmatch(glob->at[i], path->at[i], 0) != 0)
                        return false;
        return true;
}

static bool any_matches(const json_t *globs, const char *folder, const char *path, bool is_folder, bool hiding) {
        if (json_array_size(globs) == 0)
                return false;
        scoped_free char *full = xasprintf("%s/%s", folder ? folder : "", path);
        scoped_parts below = parts_split(path, hiding);
        scoped_parts host = parts_split(full, hiding);
        for (size_t i = 0; i < json_array_size(globs); i++) {
                const char *text = json_string_value(json_array_get(globs, i));
                if (!text)
                        continue;
                scoped_parts glob = parts_split(text, hiding);
                const char *slash = strchr(text, '/');
                bool anywhere = !slash || (slash > text && !slash[1]), absolute = slash == text;
                bool folders_only = ends_with(text, "/") && !is_folder;
                if (parts_match(&glob, &below, anywhere, folders_only) ||
                    (absolute && parts_match(&glob, &host, false, folders_only)))
                        return true;
                if (!hiding && is_folder &&
                    (parts_lead_into(&glob, &below) || (absolute && parts_lead_into(&glob, &host))))
                        return true;
        }
        return false;
}

bool hidden_matches(const HiddenRules *rules, const char *path, bool is_folder) {
        return path[0] &&
               ((!is_folder && is_built_in(path)) || any_matches(rules->hide, rules->folder, path, is_folder, true)) &&
               !any_matches(rules->unhide, rules->folder, path, is_folder, false);
}

int hidden_glob_check(const char *glob, Error *error) {
        if (strlen(glob) > LIMIT_HIDE_GLOB_BYTES)
                return error_set(error, EINVAL, NULL, "a pattern may have at most %d bytes", LIMIT_HIDE_GLOB_BYTES);
        scoped_parts parts = parts_split(glob, false);
        bool possible = parts.count > 0 && !starts_with(glob, "~/");
        for (size_t i = 0; i < parts.count; i++)
                possible = possible && !streq(parts.at[i], "..");
        if (!possible)
                return error_set(error, EINVAL, "Give a name such as '*.secret', or a path such as 'config/prod.yaml'.",
                                 "the pattern \"%s\" can match no file in a shared folder", glob);
        return 0;
}
