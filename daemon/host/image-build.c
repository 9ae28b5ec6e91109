/* Runs image-build-core and follows its output. The builder cleans up after itself once its standard input closes, so
 * cancelling, a time-out and the death of sbxd all take the same path. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/host/image-log.h"
#include "daemon/host/image-recipe.h"
#include "daemon/host/process.h"
#include "proto/limits.h"

#define LOCK_RETRY_MS 200
#define CLEAN_UP_MS 60000

typedef struct Build {
        ImageProgress *progress;
        void *userdata;
        int cancel_fd;
        uint64_t deadline_ms;
        BuildLog log;
        char line[8192];
        size_t line_length;
} Build;

static void report(const Build *build, const char *line) {
        if (build->progress)
                build->progress(line, build->userdata);
}

/* Returns 1 if `fd` is readable, or 0 if it was not within the time. */
static int build_wait(const Build *build, int fd, int timeout_ms, Error *error) {
        struct pollfd fds[] = { { .fd = build->cancel_fd, .events = POLLIN }, { .fd = fd, .events = POLLIN } };
        if (poll(fds, N_ELEMENTS(fds), timeout_ms) < 0 && errno != EINTR)
                return error_system(error, errno, "cannot follow the build of the core image");
        if (fds[0].revents)
                return error_set(error, ECANCELED, NULL, "the build of the core image was stopped");
        if (now_monotonic_ms() > build->deadline_ms)
                return error_set(error, ETIMEDOUT, "Set a nearer mirror in sbxd.yaml.",
                                 "the core image was not built within %d minutes", LIMIT_IMAGE_BUILD_MINUTES);
        return fds[1].revents != 0;
}

static int lock_folder(const Build *build, const char *folder, Error *error) {
        scoped_fd fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
                return error_system(error, errno, "cannot open %s", folder);

        for (bool told = false; flock(fd, LOCK_EX | LOCK_NB) < 0; told = true) {
                if (errno != EWOULDBLOCK)
                        return error_system(error, errno, "cannot lock %s", folder);
                if (!told)
                        report(build, "Waiting for another build to end");
                int r = build_wait(build, -1, LOCK_RETRY_MS, error);
                if (r < 0)
                        return r;
        }
        return fd_move(&fd);
}

static char *variable(const char *name, const char *setting, const char *inherited) {
        const char *value = setting ? setting : inherited;
        return xasprintf("%s=%s", name, value ? value : "");
}

static int spawn_builder(const char *folder, const CoreRecipe *recipe, const ImageSource *source, const int fds[4],
                         Error *error) {
        size_t n_files = json_array_size(recipe->ca_files);
        scoped_free const char **argv = xcalloc(n_files + 4, sizeof(*argv));
        argv[0] = recipe->builder;
        argv[1] = folder;
        argv[2] = recipe->name;
        for (size_t i = 0; i < n_files; i++)
                argv[3 + i] = json_string_value(json_array_get(recipe->ca_files, i));

        scoped_free char *mirror = variable("SBX_MIRROR", source->mirror, NULL);
        scoped_free char *security = variable("SBX_SECURITY_MIRROR", source->security_mirror, NULL);
        scoped_free char *packages = variable("SBX_PACKAGES", recipe->packages, NULL);
        scoped_free char *http = variable("http_proxy", source->proxy, getenv("http_proxy"));
        scoped_free char *https = variable("https_proxy", source->proxy, getenv("https_proxy"));
        scoped_free char *direct = variable("no_proxy", source->no_proxy, getenv("no_proxy"));
        scoped_free char *distribution = variable("SBX_DISTRIBUTION", source->distribution, "debian");
        const char *env[] = { PROCESS_PATH, "LC_ALL=C.UTF-8", distribution, mirror, security, packages, http,
                              https,        direct,           NULL };
        return process_spawn(&(ProcessSetup){ .argv = argv, .env = env, .fds = fds, .n_fds = 4 }, NULL, error);
}

static void take_line(Build *build) {
        build->line[build->line_length] = '\0';
        build->line_length = 0;
        scoped_free char *shown = build_log_feed(&build->log, build->line);
        if (shown)
                report(build, shown);
}

static int follow_output(Build *build, int output, Error *error) {
        for (;;) {
                int r = build_wait(build, output, 1000, error);
                if (r < 0)
                        return r;
                if (r == 0)
                        continue;

                char chunk[4096];
                ssize_t n = read(output, chunk, sizeof(chunk));
                if (n == 0)
                        return 0;
                if (n < 0 && errno != EINTR)
                        return error_system(error, errno, "cannot follow the build of the core image");
                for (ssize_t i = 0; i < n; i++)
                        if (chunk[i] == '\n' || chunk[i] == '\r')
                                take_line(build);
                        else if (build->line_length < sizeof(build->line) - 1)
                                build->line[build->line_length++] = chunk[i];
        }
}

static int pipe_open(int *reader, int *writer, Error *error) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot make a pipe");
        *reader = ends[0];
        *writer = ends[1];
        return 0;
}

static int run_builder(Build *build, const char *folder, int lock, const CoreRecipe *recipe, const ImageSource *source,
                       Error *error) {
        scoped_fd their_input = -1;
        scoped_fd lifeline = -1;
        scoped_fd output = -1;
        scoped_fd their_output = -1;
        int r = pipe_open(&their_input, &lifeline, error);
        if (r < 0 || (r = pipe_open(&output, &their_output, error)) < 0)
                return r;

        /* The builder shares the lock, which therefore lasts until it has cleaned up, even if sbxd is gone by then. */
        scoped_fd builder =
                spawn_builder(folder, recipe, source, (int[]){ their_input, their_output, their_output, lock }, error);
        if (builder < 0)
                return builder;
        fd_close(&their_output);

        r = follow_output(build, output, error);
        fd_close(&lifeline);
        fd_close(&output);
        if (!process_wait(builder, CLEAN_UP_MS))
                process_signal(builder, SIGKILL);
        int status = process_reap(builder);
        return r == 0 && status != 0 ? build_log_failure(&build->log, error) : r;
}

int image_core_build(Host *host, const ImageSource *source, uint64_t since_ms, ImageProgress *progress, void *userdata,
                     int cancel_fd, Image *image, Error *error) {
        scoped(core_recipe_free) CoreRecipe *recipe = NULL;
        int r = core_recipe_new(host, source, &recipe, error);
        if (r < 0 || (r = image_find_since(host, recipe->name, since_ms, image, error)) != -ENOENT)
                return r;

        Build build = {
                .progress = progress,
                .userdata = userdata,
                .cancel_fd = cancel_fd,
                .deadline_ms = now_monotonic_ms() + LIMIT_IMAGE_BUILD_MINUTES * UINT64_C(60000),
        };
        const char *folder = host_settings(host)->image_dir;
        scoped_fd lock = lock_folder(&build, folder, error);
        if (lock < 0)
                return lock;
        r = image_find_since(host, recipe->name, since_ms, image, error);
        if (r != -ENOENT)
                return r;

        scoped_free char *first_name = xstrdup(recipe->name);
        image_next_name(host, first_name, recipe->name);
        scoped_free char *opening = xasprintf("Building the core image from %s.%s",
                                              streq(source->distribution, "ubuntu") ? "Ubuntu 24.04" : "Debian 13",
                                              since_ms ? "" : " This happens once.");
        report(&build, opening);
        r = run_builder(&build, folder, lock, recipe, source, error);
        return r < 0 ? r : image_open(host, recipe->name, image, error);
}
