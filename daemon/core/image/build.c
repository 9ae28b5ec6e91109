#include "daemon/core/image/build.h"

#include <stdio.h>
#include <sys/eventfd.h>

#include "daemon/core/image/builder.h"
#include "daemon/core/lifecycle.h"
#include "proto/log.h"

#define STOP_CHECK_MS 250
#define UBUNTU_ARCHIVE "http://archive.ubuntu.com/ubuntu"

static void build_unref(ImageBuild *build) {
        if (--build->references > 0)
                return;
        for (size_t i = 0; i < BUILD_LINES_KEPT; i++)
                free(build->lines[i]);
        json_decref(build->order.layer);
        json_decref(build->order.allow);
        fd_close(&build->cancel_fd);
        free(build);
}
DEFINE_SCOPED(ImageBuild, build_unref);

void build_say(ImageBuild *build, const char *format, ...) {
        char line[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);

        char **slot = &build->lines[build->n_lines++ % BUILD_LINES_KEPT];
        free(*slot);
        *slot = xstrdup(line);
        condition_wake(&build->changed);
}

int build_check(const ImageBuild *build, Error *error) {
        if (build->cancelled)
                return error_set(error, ECANCELED, NULL, "the build was stopped");
        if (now_monotonic_ms() > build->deadline)
                return error_set(error, ETIMEDOUT, NULL, "the build did not end within %d minutes",
                                 LIMIT_IMAGE_BUILD_MINUTES);
        return 0;
}

ImageSource build_source(const Config *config, const char *distribution) {
        ImageSource source = config->image;
        if (streq(distribution, "ubuntu")) {
                const char *mirror = json_get_string(config->mirrors, "ubuntu");
                source.distribution = "ubuntu";
                source.mirror = mirror ? mirror : UBUNTU_ARCHIVE;
                source.security_mirror = NULL;
        }
        return source;
}

static bool is_core(const ImageBuild *build) {
        return streq(json_get_string(build->order.layer, "kind"), "core");
}

static void on_core_line(const char *line, void *build) {
        task_enter_loop();
        build_say(build, "%s", line);
        task_leave_loop();
}

static int core_build(ImageBuild *build, Error *error) {
        const json_t *contents = json_object_get(build->order.layer, "contents");
        ImageSource source = build_source(build->daemon->config, json_get_string(contents, "distribution"));
        return off_loop(image_core_build(build->daemon->host, &source, build->order.since_ms, on_core_line, build,
                                         build->cancel_fd, &build->image, error));
}

static void build_run(void *argument) {
        scoped(build_unref) ImageBuild *build = argument;
        log_info("building the image %s", build->order.name);
        build->r = is_core(build) ? core_build(build, &build->error) : builder_run(build, &build->error);
        if (build->r < 0)
                log_error("%s", build->error.message);
        else
                log_info("built %s", build->image.name);

        ImageBuild **link = &build->daemon->build;
        while (*link != build)
                link = &(*link)->next;
        *link = build->next;
        build->done = true;
        condition_wake(&build->changed);
}

static int build_join(Daemon *daemon, const BuildOrder *order, ImageBuild **out, Error *error) {
        ImageBuild *build = daemon->build;
        while (build && (build->cancelled || !streq(build->order.name, order->name)))
                build = build->next;

        if (!build) {
                int cancel_fd = eventfd(0, EFD_CLOEXEC);
                if (cancel_fd < 0)
                        return error_system(error, errno, "cannot make an eventfd");
                build = xnew(ImageBuild);
                build->references = 1;
                build->daemon = daemon;
                build->order = *order;
                json_incref(order->layer);
                json_incref(order->allow);
                build->deadline = deadline_in(LIMIT_IMAGE_BUILD_MINUTES * UINT64_C(60000));
                build->cancel_fd = cancel_fd;
                build->next = daemon->build;
                daemon->build = build;
                task_start(build_run, build);
        }
        build->references++;
        *out = build;
        return 0;
}

static void builder_interrupt(Sandbox *builder) {
        sandbox_stop(builder, "sbxd", "its build was stopped");
}

static void build_cancel(ImageBuild *build) {
        build->cancelled = true;
        eventfd_write(build->cancel_fd, 1);
        if (build->builder)
                sandbox_spawn(build->builder, builder_interrupt);
}

void builds_cancel(Daemon *daemon) {
        for (ImageBuild *build = daemon->build; build; build = build->next)
                build_cancel(build);
}

/* Returns whether the build is done. */
static bool build_follow(ImageBuild *build, const Caller *caller, const Sandbox *sandbox) {
        for (size_t told = 0;;) {
                if (build->n_lines > told + BUILD_LINES_KEPT)
                        told = build->n_lines - BUILD_LINES_KEPT;
                for (; told < build->n_lines; told++)
                        caller_progress(caller, "%s", build->lines[told % BUILD_LINES_KEPT]);
                if (build->done || (sandbox ? sandbox->stoppers > 0 : task_is_cancelled()))
                        return build->done;
                task_wait(&build->changed, deadline_in(STOP_CHECK_MS));
        }
}

int build_await(Daemon *daemon, const BuildOrder *order, const Caller *caller, Sandbox *sandbox, Image *image,
                Error *error) {
        scoped(build_unref) ImageBuild *build = NULL;
        int r = build_join(daemon, order, &build, error);
        if (r < 0)
                return r;

        build->waiters++;
        bool done = build_follow(build, caller, sandbox);
        if (--build->waiters == 0 && !done && !is_core(build))
                build_cancel(build);
        if (!done)
                return error_set(error, ECANCELED, NULL, "the wait for the image was given up");
        if (build->r < 0)
                return error_copy(error, &build->error);
        *image = build->image;
        return 0;
}
