#include "client/personal/bundle.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "client/personal/strip.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/text.h"
#include "proto/units.h"

#define TAR_BLOCK 512
#define TAR_NAME 100

/* A repository's remotes can hold tokens, and its history what has been stripped from its files. */
static const char *const unwanted_names[] = { ".", "..", ".git", "__pycache__", NULL };

Bundle *bundle_new(void) {
        Bundle *bundle = xnew(Bundle);
        bundle->notes = must(json_array());
        return bundle;
}

void bundle_free(Bundle *bundle) {
        for (size_t i = 0; i < bundle->n_files; i++) {
                free(bundle->files[i].path);
                free(bundle->files[i].bytes);
        }
        free(bundle->files);
        json_decref(bundle->notes);
        free(bundle);
}

void bundle_note(Bundle *bundle, const char *format, ...) {
        scoped_free char *text = NULL;
        va_list arguments;
        va_start(arguments, format);
        if (vasprintf(&text, format, arguments) < 0)
                abort();
        va_end(arguments);
        text_make_utf8(text);
        json_array_append_new(bundle->notes, json_string(text));
}

static BundleFile *file_find(Bundle *bundle, const char *path) {
        for (size_t i = 0; i < bundle->n_files; i++)
                if (streq(bundle->files[i].path, path))
                        return &bundle->files[i];
        return NULL;
}

static BundleFile *file_add(Bundle *bundle, BundleFile file) {
        bundle->files = xreallocarray(bundle->files, bundle->n_files + 1, sizeof(BundleFile));
        bundle->files[bundle->n_files] = file;
        bundle->size += file.size;
        return &bundle->files[bundle->n_files++];
}

void bundle_append(Bundle *bundle, const char *path, const char *text) {
        BundleFile *file = file_find(bundle, path);
        if (!file)
                file = file_add(bundle, (BundleFile){ xstrdup(path), xstrdup("") });
        scoped_free char *start = file->bytes;
        file->bytes = xasprintf("%s%s%s", start, *start ? "\n" : "", text);
        file->size = strlen(file->bytes);
}

static int text_strip(const char *path, const char *text, Origin origin, char **stripped, json_t *removed,
                      Error *error) {
        bool settings = origin != ORIGIN_COPY || strstr(text, "mcpServers") || strstr(text, "mcp_servers");
        bool markdown = ends_with(path, ".md"), yaml = ends_with(path, ".yml") || ends_with(path, ".yaml");
        if (settings && (ends_with(path, ".json") || ends_with(path, ".jsonc")))
                return strip_json(text, stripped, removed, error);
        if (settings && ends_with(path, ".toml"))
                return strip_toml(text, stripped, removed, error);

        scoped_free char *serverless = markdown || yaml ? strip_yaml_servers(text, markdown, removed) : xstrdup(text);
        *stripped = strip_text(serverless, origin == ORIGIN_COPY || markdown ? TEXT_PROSE : TEXT_SETTINGS, removed);
        return 0;
}

static void note_removed(Bundle *bundle, const char *path, json_t *removed) {
        char *list = xstrdup("");
        const char *label;
        json_t *unused;
        json_object_foreach(removed, label, unused) {
                scoped_free char *start = list;
                list = xasprintf("%.500s%s%s", start, *start ? ", " : "", label);
        }
        if (*list)
                bundle_note(bundle, "Stripped from ~/%s: %s.", path, list);
        free(list);
}

static int file_gather(Bundle *bundle, const Place *place, const char *path, Origin origin, Error *error) {
        scoped_free char *bytes = NULL;
        size_t size;
        int r = place_read(place, &bytes, &size, error);
        if (r < 0)
                return r;

        bool binary = strlen(bytes) != size;
        if (bytes_hold_private_key(bytes, size))
                return error_set(error, EPERM, NULL, "it holds a private key");
        if (binary && (origin == ORIGIN_SETTINGS || bytes_hold_token(bytes, size)))
                return error_set(error, EPERM, NULL, "it is not plain text, so it cannot be stripped");

        json_auto_t *removed = json_object();
        if (!binary) {
                scoped_free char *text = ptr_move(&bytes);
                r = text_strip(path, text, origin, &bytes, removed, error);
                if (r < 0)
                        return r;
                size = strlen(bytes);
        }
        bundle->full = bundle->size + size > LIMIT_PERSONAL_BYTES;
        if (bundle->full)
                return error_set(error, E2BIG, NULL, "with it and the rest, the copy would pass %s",
                                 size_format(LIMIT_PERSONAL_BYTES).text);
        note_removed(bundle, path, removed);
        file_add(bundle, (BundleFile){ xstrdup(path), ptr_move(&bytes), size, place->status.st_mode & S_IXUSR });
        return 0;
}

typedef struct Walk {
        Bundle *bundle;
        Home *home;
        Origin origin;
        unsigned depth;
} Walk;

DEFINE_SCOPED(DIR, closedir);

static void entry_gather(Walk walk, const Place *folder, const char *name, const char *path);

static int by_name(const void *a, const void *b) {
        return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Gives the wanted names in order, each to be freed, and returns 0 or a negative errno. */
static int folder_list(const Place *folder, char ***names, size_t *count) {
        int fd = openat(folder->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
                return -errno;
        scoped(closedir) DIR *listing = must(fdopendir(fd));
        for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
                if (strv_contains(unwanted_names, entry->d_name))
                        continue;
                *names = xreallocarray(*names, *count + 1, sizeof(char *));
                (*names)[(*count)++] = xstrdup(entry->d_name);
        }
        int r = -errno;
        if (*count > 0)
                qsort(*names, *count, sizeof(char *), by_name);
        return r;
}

static int folder_gather(Walk walk, const Place *folder, const char *path, Error *error) {
        if (++walk.depth > LIMIT_PERSONAL_DEPTH)
                return error_set(error, ELOOP, NULL, "it lies more than %d folders deep", LIMIT_PERSONAL_DEPTH);
        scoped_free char **names = NULL;
        size_t count = 0;
        int r = folder_list(folder, &names, &count);
        for (size_t i = 0; i < count; i++) {
                scoped_free char *name = names[i], *below = xasprintf("%s/%s", path, name);
                if (r == 0)
                        entry_gather(walk, folder, name, below);
        }
        return r < 0 ? error_system(error, r, "cannot list it") : 0;
}

/* The name of the home folder itself says nothing. */
static const char *below_home(const Home *home, const char *path) {
        return path_within(path, home->path) ? path + strlen(home->path) : path;
}

static int entry_try(Walk walk, const Place *folder, const char *name, const char *path, Error *error) {
        walk.bundle->full = ++walk.bundle->n_entries > LIMIT_PERSONAL_ENTRIES;
        if (walk.bundle->full)
                return error_set(error, E2BIG, NULL, "with it and the rest, the copy would pass %d files and folders",
                                 LIMIT_PERSONAL_ENTRIES);

        scoped_place place = { 0 };
        int r = home_find(walk.home, folder, name, &place, error);
        if (r < 0)
                return r;
        if (path_holds_credentials(path) || path_holds_credentials(below_home(walk.home, place.path)))
                return error_set(error, EPERM, NULL, "it is a place for credentials");
        if (path_within(walk.home->path, place.path))
                return error_set(error, EPERM, NULL, "it leads to the whole home folder");
        return S_ISDIR(place.status.st_mode) ? folder_gather(walk, &place, path, error)
                                             : file_gather(walk.bundle, &place, path, walk.origin, error);
}

static void entry_gather(Walk walk, const Place *folder, const char *name, const char *path) {
        if (walk.bundle->full || file_find(walk.bundle, path))
                return;
        Error error;
        int r = entry_try(walk, folder, name, path, &error);
        if (r < 0 && (r != -ENOENT || walk.origin == ORIGIN_DOTFILE))
                bundle_note(walk.bundle, "Left out ~/%s: %s.", path, error.message);
}

void bundle_gather(Bundle *bundle, Home *home, const char *path, Origin origin) {
        scoped_free char *absolute = path_absolute(home->path, starts_with(path, "~/") ? path + 2 : path);
        if (!path_within(absolute, home->path) || streq(absolute, home->path)) {
                bundle_note(bundle, "Left out %s: it is not below the home folder.", path);
                return;
        }
        const char *relative = absolute + strlen(home->path);
        relative += *relative == '/';
        entry_gather((Walk){ bundle, home, origin }, NULL, relative, relative);
}

/* GNU's form, in which a record of type 'L' holds the next one's long name. */
static void tar_record(FILE *out, char type, const char *name, unsigned mode, const char *bytes, size_t size) {
        static const char padding[TAR_BLOCK];
        char header[TAR_BLOCK] = { 0 };
        memcpy(header, name, MIN(strlen(name), TAR_NAME));
        snprintf(header + TAR_NAME, TAR_BLOCK - TAR_NAME, "%07o %07o %07o %011zo %011o %8s%c", mode, 0, 0, size, 0, "",
                 type);
        memcpy(header + 257, "ustar  ", sizeof("ustar  "));
        unsigned sum = 0;
        for (size_t i = 0; i < sizeof(header); i++)
                sum += (uint8_t)header[i];
        snprintf(header + 148, 8, "%06o", sum);

        fwrite(header, 1, sizeof(header), out);
        fwrite(bytes, 1, size, out);
        fwrite(padding, 1, (TAR_BLOCK - size % TAR_BLOCK) % TAR_BLOCK, out);
}

char *bundle_archive(const Bundle *bundle, size_t *size) {
        static const char end[2 * TAR_BLOCK];
        char *archive;
        FILE *out = must(open_memstream(&archive, size));
        for (size_t i = 0; i < bundle->n_files; i++) {
                const BundleFile *file = &bundle->files[i];
                if (strlen(file->path) >= TAR_NAME)
                        tar_record(out, 'L', "././@LongLink", 0, file->path, strlen(file->path) + 1);
                tar_record(out, '0', file->path, file->executable ? 0755 : 0644, file->bytes, file->size);
        }
        fwrite(end, 1, sizeof(end), out);
        fclose(out);
        return archive;
}
