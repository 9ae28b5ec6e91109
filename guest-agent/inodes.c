#include "guest-agent/inodes.h"

#include "guest-agent/activity.h"
#include "guest-agent/agent.h"
#include "guest-agent/child.h"

#define CACHED_MAX 8000
#define GROWTH_MAX 2000 /* beyond those that could not be dropped */
/* The kernel has no event for this, so the count is polled: quickly while it grows, and not at all in an idle guest. */
#define CALM_INTERVAL_MS 500
#define BUSY_INTERVAL_MS 50
#define BUSY_LINGER_MS 2000
#define DROP_TIMEOUT_MS 30000

static struct {
        struct event *timer;
        uint64_t last, in_use, grew_ms, polled_ms;
        bool dropping;
} watch;

static uint64_t count_cached(void) {
        scoped_free char *text = knob_read("/sys/kernel/slab/fuse_inode/objects");
        if (!text)
                text = knob_read("/proc/sys/fs/inode-nr"); /* of all file systems */
        return text ? strtoull(text, NULL, 10) : 0;
}

static int drop(void *userdata, Error *error) {
        knob_write("/proc/sys/vm/drop_caches", "4"); /* not a line in the kernel's log each time */
        int r = knob_write("/proc/sys/vm/drop_caches", "2");
        return r < 0 ? error_system(error, r, "cannot drop cached inodes") : 0;
}

static void on_dropped(const Error *error, void *userdata) {
        watch.dropping = false;
        watch.in_use = count_cached();
}

static void on_stirred(void) {
        if (watch.timer)
                timer_start(watch.timer, 0);
}

static void on_poll(evutil_socket_t fd, short what, void *userdata) {
        uint64_t count = count_cached(), now = now_monotonic_ms();
        if (count > watch.last)
                watch.grew_ms = now;
        watch.last = count;
        watch.in_use = MIN(watch.in_use, count);

        if (!watch.dropping && count > MAX(CACHED_MAX, watch.in_use + GROWTH_MAX)) {
                watch.dropping = true;
                job_start(drop, on_dropped, NULL, DROP_TIMEOUT_MS);
        }

        /* A guest that is busy with something else would stir it all the time. */
        bool too_soon = now - watch.polled_ms < CALM_INTERVAL_MS / 2;
        watch.polled_ms = now;
        if (now - watch.grew_ms < BUSY_LINGER_MS)
                timer_start(watch.timer, BUSY_INTERVAL_MS);
        else if (too_soon || !activity_await(on_stirred))
                timer_start(watch.timer, CALM_INTERVAL_MS);
}

void inodes_watch(bool on) {
        if (!on) {
                event_clear(&watch.timer);
        } else if (!watch.timer) {
                watch.timer = must(evtimer_new(agent_loop, on_poll, NULL));
                timer_start(watch.timer, CALM_INTERVAL_MS);
        }
}
