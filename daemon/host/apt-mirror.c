/* Makes the same choice as image-build-core. Where apt keeps no cache it takes seconds to read its lists, which is too
 * long for each start of sbxd. So it is shown none, and a repository's label is read from the Release file here. */
#include "daemon/host/apt-mirror.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/host/files.h"
#include "daemon/host/process.h"
#include "proto/io.h"

#define APT_TIMEOUT_MS 20000
#define LISTS "/var/lib/apt/lists/"
#define NO_LISTS "/nonexistent/"
#define MIRROR_LIST "mirror+file:"

/* A line for each index: the repository, the index's file, and the end of that file's name. */
static char *list_indexes(void) {
        static const char *const argv[] = { "apt-get",
                                            "indextargets",
                                            "--no-release-info",
                                            "-oDir::State::lists=" NO_LISTS,
                                            "-oDir::State::status=/dev/null",
                                            "-oDir::Cache::pkgcache=",
                                            "-oDir::Cache::srcpkgcache=",
                                            "--format",
                                            "$(REPO_URI) $(FILENAME) $(METAKEY)",
                                            "Identifier: Packages",
                                            NULL };
        scoped_fd output = memfd_create("indexes", MFD_CLOEXEC);
        scoped_fd apt =
                process_spawn(&(ProcessSetup){ .argv = argv, .fds = (int[]){ -1, output }, .n_fds = 2 }, NULL, NULL);
        if (apt < 0)
                return xstrdup("");
        if (!process_wait(apt, APT_TIMEOUT_MS))
                process_signal(apt, SIGKILL);
        process_abandon(apt);
        return fd_read_tail(output, MIB);
}

static bool has_label(const char *index, char *key, const char *label) {
        for (char *slash = key; (slash = strchr(slash, '/'));)
                *slash = '_';
        const char *end = strstr(index, key);
        if (!end || !starts_with(index, NO_LISTS))
                return false;

        index += strlen(NO_LISTS);
        int length = (int)(end - index);
        scoped_free char *inline_path = xasprintf(LISTS "%.*sInRelease", length, index),
                         *path = xasprintf(LISTS "%.*sRelease", length, index);
        scoped_free char *release = NULL, *line = xasprintf("\nLabel: %s\n", label);
        return (file_read(inline_path, 4 * MIB, &release, NULL, NULL) == 0 ||
                file_read(path, 4 * MIB, &release, NULL, NULL) == 0) &&
               strstr(release, "Origin: Debian\n") && strstr(release, line);
}

static json_t *url_of(const char *repository) {
        scoped_free char *text = NULL;
        if (starts_with(repository, MIRROR_LIST)) {
                scoped_free char *path = xstrdup(repository + strlen(MIRROR_LIST));
                if (ends_with(path, "/"))
                        path[strlen(path) - 1] = '\0';
                if (file_read(path, MIB, &text, NULL, NULL) < 0)
                        return NULL;
        } else {
                text = xstrdup(repository);
        }

        char *rest;
        for (const char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
                if (starts_with(line, "http://") || starts_with(line, "https://"))
                        return json_stringn(line, strcspn(line, " \t\r"));
        return NULL;
}

static json_t *host_mirror(const char *indexes, const char *label) {
        scoped_free char *text = xstrdup(indexes);
        char *rest;
        for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
                const char *repository = strsep(&line, " "), *index = strsep(&line, " ");
                if (line && has_label(index, line, label))
                        return url_of(repository);
        }
        return NULL;
}

json_t *apt_mirrors_find(const ImageSource *source) {
        scoped_free char *indexes = source->mirror ? xstrdup("") : list_indexes();
        json_t *urls = must(json_array());
        json_array_append_new(urls, source->mirror ? json_string(source->mirror) : host_mirror(indexes, "Debian"));
        json_array_append_new(urls, source->security_mirror ? json_string(source->security_mirror)
                                                            : host_mirror(indexes, "Debian-Security"));
        return urls;
}
