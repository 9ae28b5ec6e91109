/* The kernel cancels a timer on the wall clock whenever that clock jumps against the monotonic one, as it does in a
 * sleep. So one timer that is never due tells of both, and an idle sbxd is never woken. */
#include "daemon/core/power/clock.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "proto/log.h"
#include "proto/units.h"

#define SLEEP_MIN_MS 100 /* more than can pass between two readings of a clock */

static int64_t known_sleep_ms;

/* The boot-time clock goes on during a sleep, and the monotonic one does not. */
static int64_t total_sleep_ms(void) {
        struct timespec boot;
        clock_gettime(CLOCK_BOOTTIME, &boot);
        return (int64_t)boot.tv_sec * 1000 + boot.tv_nsec / 1000000 - (int64_t)now_monotonic_ms();
}

static void correct_run(void *argument) {
        scoped(machine_unref) Machine *machine = argument;
        Error error;
        if (machine->connected && !machine->halting && link_tell_time(machine, &error) < 0 && machine->connected)
                log_warning("cannot set the clock of %s: %s", machine->sandbox->name, error.message);
}

void clock_correct(Machine *machine) {
        machine->clock_is_stale = true;
        task_start(correct_run, machine_ref(machine));
}

/* Arming also clears what the timer had to tell. */
static int arm(int fd) {
        struct itimerspec never = { .it_value.tv_sec = INT64_MAX };
        int r = timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
        return r < 0 && errno != ECANCELED ? -errno : 0;
}

static void on_jump(evutil_socket_t fd, short what, void *userdata) {
        Daemon *daemon = userdata;
        if (arm(fd) < 0)
                log_error("cannot watch the host's clock any longer");

        int64_t slept_ms = total_sleep_ms() - known_sleep_ms;
        known_sleep_ms += slept_ms;
        if (slept_ms >= SLEEP_MIN_MS)
                log_info("the host slept for %s; setting the guests' clocks", duration_format((uint64_t)slept_ms).text);
        else
                log_info("the host's clock was set; setting the guests' clocks");

        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->machine)
                        clock_correct(sandbox->machine);
}

int clocks_watch(Daemon *daemon, Error *error) {
        static struct event *watch;
        scoped_fd fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);
        int r = fd < 0 ? -errno : arm(fd);
        if (r < 0)
                return error_system(error, r, "cannot watch the host's clock");
        known_sleep_ms = total_sleep_ms();
        watch = must(event_new(daemon->base, fd_move(&fd), EV_READ | EV_PERSIST, on_jump, daemon));
        event_add(watch, NULL);
        return 0;
}
