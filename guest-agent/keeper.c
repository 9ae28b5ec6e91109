#include "guest-agent/keeper.h"

#include <event2/bufferevent.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/screen.h"
#include "proto/io.h"
#include "proto/limits.h"

#define BACKLOG_BYTES (32 * KIB)
#define WATCHDOG_SECONDS 10

/* The two processes speak in frames: OUTPUT, RESIZE and REDRAW one way; OUTPUT, ended by a REDRAW, the other. */
struct Keeper {
        const KeeperSpec *spec;
        void *userdata;
        uint16_t size[2];         /* rows and columns */
        struct bufferevent *link; /* NULL until it is needed */
        struct evbuffer *painting;
        unsigned questions;
};

static void serve_painting(Screen *screen, int fd) {
        struct evbuffer *bytes = must(evbuffer_new()), *frames = must(evbuffer_new());
        screen_paint(screen, bytes);
        for (size_t size; (size = MIN(evbuffer_get_length(bytes), LIMIT_FRAME_BYTES)) > 0; evbuffer_drain(bytes, size))
                frame_add(frames, FRAME_OUTPUT, evbuffer_pullup(bytes, (ev_ssize_t)size), size);
        frame_add(frames, FRAME_REDRAW, NULL, 0);
        write_all(fd, evbuffer_pullup(frames, -1), evbuffer_get_length(frames));
        evbuffer_free(bytes);
        evbuffer_free(frames);
}

static _Noreturn void serve(Keeper *keeper, int fd) {
        dup2(fd, STDIN_FILENO);
        close_range(STDERR_FILENO, ~0U, 0);
        signal(SIGTERM, SIG_IGN); /* it leaves with its session */

        Screen *screen = screen_new(keeper->size[0], keeper->size[1]);
        struct evbuffer *input = must(evbuffer_new());
        while (evbuffer_read(input, STDIN_FILENO, -1) > 0) {
                uint8_t type;
                for (size_t size; frame_next(input, &type, &size) > 0; evbuffer_drain(input, size)) {
                        alarm(WATCHDOG_SECONDS);
                        if (type == FRAME_OUTPUT) {
                                screen_feed(screen, (char *)evbuffer_pullup(input, (ev_ssize_t)size), size);
                        } else if (type == FRAME_RESIZE) {
                                evbuffer_copyout(input, keeper->size, sizeof(keeper->size));
                                screen_resize(screen, keeper->size[0], keeper->size[1]);
                        } else {
                                serve_painting(screen, STDIN_FILENO);
                        }
                }
                alarm(0);
        }
        _exit(0);
}

static void answer(Keeper *keeper) {
        keeper->questions--;
        keeper->spec->painted(keeper->painting, keeper->userdata);
        evbuffer_drain(keeper->painting, evbuffer_get_length(keeper->painting));
}

static void on_readable(struct bufferevent *link, void *userdata) {
        Keeper *keeper = userdata;
        struct evbuffer *input = bufferevent_get_input(link);
        uint8_t type;
        for (size_t size; frame_next(input, &type, &size) > 0; evbuffer_drain(input, size))
                if (type == FRAME_OUTPUT)
                        frame_add(keeper->painting, type, evbuffer_pullup(input, (ev_ssize_t)size), size);
                else if (keeper->questions > 0)
                        answer(keeper);
}

static void on_written(struct bufferevent *link, void *userdata) {
        Keeper *keeper = userdata;
        keeper->spec->caught_up(keeper->userdata);
}

static void on_failed(struct bufferevent *link, short what, void *userdata) {
        Keeper *keeper = userdata;
        bufferevent_free(ptr_move(&keeper->link));
        evbuffer_drain(keeper->painting, evbuffer_get_length(keeper->painting));
        for (unsigned owed = keeper->questions; owed > 0; owed--)
                answer(keeper);
        keeper->spec->caught_up(keeper->userdata);
}

static void keeper_start(Keeper *keeper) {
        int ends[2] = { -1, -1 };
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 && fork() == 0)
                serve(keeper, ends[1]);
        fd_close(&ends[1]);
        fd_set_nonblocking(ends[0], true);

        /* A failure to start shows as a broken link, like any other. */
        keeper->link = must(bufferevent_socket_new(agent_loop, ends[0], BEV_OPT_CLOSE_ON_FREE));
        bufferevent_setcb(keeper->link, on_readable, on_written, on_failed, keeper);
        bufferevent_enable(keeper->link, EV_READ | EV_WRITE);
        if (ends[0] < 0)
                bufferevent_trigger_event(keeper->link, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
}

static void keeper_send(Keeper *keeper, FrameType type, const void *data, size_t size) {
        if (!keeper->link)
                keeper_start(keeper);
        frame_add(bufferevent_get_output(keeper->link), type, data, size);
}

Keeper *keeper_new(unsigned rows, unsigned cols, const KeeperSpec *spec, void *userdata) {
        Keeper *keeper = xnew(Keeper);
        *keeper = (Keeper){ spec, userdata, { (uint16_t)rows, (uint16_t)cols }, .painting = must(evbuffer_new()) };
        return keeper;
}

void keeper_free(Keeper *keeper) {
        if (!keeper)
                return;
        if (keeper->link)
                bufferevent_free(keeper->link);
        evbuffer_free(keeper->painting);
        free(keeper);
}

void keeper_feed(Keeper *keeper, const void *data, size_t size) {
        keeper_send(keeper, FRAME_OUTPUT, data, size);
}

void keeper_resize(Keeper *keeper, unsigned rows, unsigned cols) {
        keeper->size[0] = (uint16_t)rows;
        keeper->size[1] = (uint16_t)cols;
        if (keeper->link)
                keeper_send(keeper, FRAME_RESIZE, keeper->size, sizeof(keeper->size));
}

void keeper_ask(Keeper *keeper) {
        keeper->questions++;
        keeper_send(keeper, FRAME_REDRAW, NULL, 0);
}

bool keeper_is_behind(const Keeper *keeper) {
        return keeper->link && evbuffer_get_length(bufferevent_get_output(keeper->link)) > BACKLOG_BYTES;
}
