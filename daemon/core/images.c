#include "daemon/core/images.h"

#include <sys/eventfd.h>

#include "proto/log.h"

#define LINES_KEPT 64
#define STOP_CHECK_MS 250

typedef struct ImageBuild {
        unsigned references;
        Daemon *daemon;
        int cancel_fd;
        Condition changed;
        char *lines[LINES_KEPT]; /* a ring */
        size_t n_lines;
        bool done;
        int r;
        Image image;
        Error error;
} ImageBuild;

static void build_unref(ImageBuild *build) {
        if (--build->references > 0)
                return;
        for (size_t i = 0; i < LINES_KEPT; i++)
                free(build->lines[i]);
        fd_close(&build->cancel_fd);
        free(build);
}
DEFINE_SCOPED(ImageBuild, build_unref);

static void on_line(const char *line, void *userdata) {
        ImageBuild *build = userdata;
        task_enter_loop();
        char **slot = &build->lines[build->n_lines++ % LINES_KEPT];
        free(*slot);
        *slot = xstrdup(line);
        condition_wake(&build->changed);
        task_leave_loop();
}

static void build_run(void *argument) {
        scoped(build_unref) ImageBuild *build = argument;
        Daemon *daemon = build->daemon;
        log_info("building the core image");
        ImageSource source = daemon->config->image;
        build->r = off_loop(image_core_build(daemon->host, &source, 0, on_line, build, build->cancel_fd, &build->image,
                                             &build->error));
        if (build->r < 0)
                log_error("%s", build->error.message);
        else
                log_info("built %s", build->image.name);

        build->done = true;
        daemon->build = NULL;
        condition_wake(&build->changed);
}

static int build_begin(Daemon *daemon, Error *error) {
        int cancel_fd = eventfd(0, EFD_CLOEXEC);
        if (cancel_fd < 0)
                return error_system(error, errno, "cannot make an eventfd");

        ImageBuild *build = daemon->build = xnew(ImageBuild);
        build->references = 1;
        build->daemon = daemon;
        build->cancel_fd = cancel_fd;
        task_start(build_run, build);
        return 0;
}

int images_ensure_core(Daemon *daemon, const Caller *caller, Sandbox *sandbox, Image *image, Error *error) {
        ImageSource source = daemon->config->image;
        int r = off_loop(image_core_find(daemon->host, &source, image, error));
        if (r != -ENOENT)
                return r;
        r = daemon->build ? 0 : build_begin(daemon, error);
        if (r < 0)
                return r;

        scoped(build_unref) ImageBuild *build = daemon->build;
        build->references++;
        for (size_t told = 0;;) {
                if (build->n_lines > told + LINES_KEPT)
                        told = build->n_lines - LINES_KEPT;
                for (; told < build->n_lines; told++)
                        caller_progress(caller, "%s", build->lines[told % LINES_KEPT]);
                if (build->done)
                        break;
                if (sandbox ? sandbox->stoppers > 0 : task_is_cancelled())
                        return error_set(error, ECANCELED, NULL, "the wait for the image was given up");
                task_wait(&build->changed, deadline_in(STOP_CHECK_MS));
        }

        if (build->r < 0)
                return error_copy(error, &build->error);
        *image = build->image;
        return 0;
}

void images_cancel_build(Daemon *daemon) {
        if (daemon->build)
                eventfd_write(daemon->build->cancel_fd, 1);
}

json_t *image_describe(Daemon *daemon, uid_t owner, const Image *image) {
        json_int_t users = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                users += sandbox->owner == owner && streq(sandbox->image, image->name);
        return json_pack("{ss sI so sI}", "name", image->name, "disk_bytes", (json_int_t)image->disk_bytes, "built",
                         json_time(image->built_ms), "sandboxes", users);
}
