#include "daemon/core/image/step.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/core/image/toolset.h"
#include "daemon/core/network.h"
#include "daemon/core/session.h"
#include "proto/frame.h"
#include "proto/units.h"

#define CHECK_MS 1000
#define READ_BYTES 4096
#define LINE_SIZE (LIMIT_IMAGE_LINE_BYTES + 1)

typedef struct Output {
        ImageBuild *build;
        uint64_t bytes;
        char line[LINE_SIZE];
        size_t length;
        char untrusted_cause[LINE_SIZE]; /* the first error of apt or a toolset, or else the last line */
        bool cause_is_sure;
        bool exited;
} Output;

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

static void take_line(Output *output) {
        output->line[output->length] = '\0';
        if (output->length == 0)
                return;
        output->length = 0;
        text_make_utf8(output->line);
        build_say(output->build, "  %s", output->line);
        if (output->cause_is_sure)
                return;
        output->cause_is_sure = starts_with(output->line, "E: ");
        const char *words = output->line + (output->cause_is_sure ? strlen("E: ") : 0);
        memcpy(output->untrusted_cause, words, strlen(words) + 1);
}

static void take_text(Output *output, const char *untrusted, size_t size) {
        for (size_t i = 0; i < size; i++)
                if (untrusted[i] == '\n' || untrusted[i] == '\r')
                        take_line(output);
                else if (untrusted[i] != '\0' && output->length < LIMIT_IMAGE_LINE_BYTES)
                        output->line[output->length++] = untrusted[i];
}

static int take_frames(Output *output, struct evbuffer *input) {
        uint8_t type;
        size_t size;
        int r;
        while ((r = frame_next(input, &type, &size)) > 0) {
                if (type == FRAME_OUTPUT || type == FRAME_ERROR_OUTPUT)
                        take_text(output, (const char *)evbuffer_pullup(input, (ev_ssize_t)size), size);
                output->exited |= type == FRAME_EXIT;
                evbuffer_drain(input, size);
        }
        return r;
}

static int follow(Output *output, int fd, Error *error) {
        scoped(evbuffer_free) struct evbuffer *input = must(evbuffer_new());
        while (!output->exited) {
                int r = build_check(output->build, error);
                if (r < 0)
                        return r;
                if (off_loop(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, CHECK_MS)) <= 0)
                        continue;

                int n = evbuffer_read(input, fd, READ_BYTES);
                if (n <= 0 || take_frames(output, input) < 0)
                        return error_set(error, EIO, "Try again.", "its builder went away");
                output->bytes += (uint64_t)n;
                if (output->bytes > LIMIT_IMAGE_OUTPUT_BYTES)
                        return error_set(error, EDQUOT, "Have it print less.", "a step printed over %s",
                                         size_format(LIMIT_IMAGE_OUTPUT_BYTES).text);
        }
        take_line(output);
        return 0;
}

/* Returns the exit status. */
static int session_follow(Output *output, const char *id, Error *error) {
        Sandbox *builder = output->build->builder;
        int ends[2];
        if (!builder->machine || !builder->machine->connected)
                return error_set(error, EIO, "Try again.", "its builder went away");
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return error_system(error, errno, "cannot make a socket");
        scoped_fd ours = ends[0];
        session_hand_over(builder->machine, id, "follow", 0, 0, ends[1]);
        int r = follow(output, ours, error);

        /* The guest tells of the end a second time, and it may hold that back. */
        while (r == 0 && session_find(builder, session_id_parse(id))) {
                task_wait(&builder->changed, deadline_in(CHECK_MS));
                r = build_check(output->build, error);
        }
        json_auto_t *session = NULL;
        if (r == 0)
                r = session_get(builder, id, &session, error);
        if (r == 0 && !json_is_integer(json_object_get(session, "status")))
                return error_set(error, EIO, "Try again.", "its builder went away");
        return r < 0 ? r : (int)json_get_uint(session, "status");
}

static char *advise(const Output *output) {
        const ImageBuild *build = output->build;
        const json_t *refusals = build->builder->network->denied;
        const json_t *last = json_array_get(refusals, json_array_size(refusals) - 1);
        if (strstr(output->untrusted_cause, "No space left") || strstr(output->untrusted_cause, "enough free space"))
                return xasprintf("A builder's disk holds %s.", size_format(build->builder->resources.disk).text);
        if (last && json_get_string(last, "command") && !json_get_bool(build->order.layer, "shared"))
                return xstrdup(
                        build->order.offline
                                ? "The sandbox is offline, so its rules do not hold for its build. Build the image first, with `sbxctl image build --allow`."
                                : "A build has the sandbox's own rules, which --allow and --allow-lan add to.");
        return xstrdup(last ? "Check the network with `sbxctl doctor HOST`, and `mirrors` in sbxd.yaml." : "");
}

static int step_failure(const Output *output, const char *name, int status, Error *error) {
        const json_t *refusals = output->build->builder->network->denied;
        const json_t *last = json_array_get(refusals, json_array_size(refusals) - 1);
        scoped_free char *hint = advise(output);
        scoped_free char *refusal = last ? xasprintf(" (it could not reach %.260s: %.100s)",
                                                     json_get_string(last, "target"), json_get_string(last, "reason"))
                                         : xstrdup("");
        return error_set(error, EIO, hint, "the step for %s ended with status %d%s%s%s", name, status, refusal,
                         output->untrusted_cause[0] ? ": " : "", output->untrusted_cause);
}

static json_t *step_command(const char *runner, const char *action, const json_t *step) {
        json_t *command = must(json_pack("[s s s s s]", "bash", "-c", runner, "build-step", action));
        json_array_extend(command, json_object_get(step, "packages"));
        json_array_append(command, json_object_get(step, "script"));
        return command;
}

int step_run(ImageBuild *build, const Caller *caller, const char *action, const json_t *step, Error *error) {
        const char *runner = NULL, *name = step ? json_get_string(step, "name") : action;
        int r = build_check(build, error);
        if (r == 0)
                r = toolsets_installed(build->daemon, NULL, &runner, error);
        if (r < 0)
                return r;
        if (step)
                build_say(build, "Installing: %s", name);

        json_auto_t *command = step_command(runner, action, step), *session = NULL;
        json_auto_t *env = json_pack("{sO*}", "VERSION", json_object_get(step, "version"));
        SessionSpec spec = { .command = command, .env = env, .cwd = "/", .root = true, .detach = true };
        json_array_clear(build->builder->network->denied);
        r = session_start(build->builder, caller, &spec, &session, error);
        if (r < 0)
                return r;

        Output output = { build };
        r = session_follow(&output, json_get_string(session, "id"), error);
        return r > 0 ? step_failure(&output, name, r, error) : r;
}
