#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <cmocka.h>

#include "proto/portable.h"
#include "proto/util.h"

static int ends[2] = { -1, -1 }, other = -1;

static int tear_down(void **state) {
        fd_close(&ends[0]);
        fd_close(&ends[1]);
        fd_close(&other);
        return 0;
}

static void select_tells_what_is_ready_of_what_was_asked(void **state) {
        assert_int_equal(socketpair_cloexec(ends), 0);
        struct pollfd fds[] = { { -1, POLLIN, POLLIN }, { ends[0], POLLIN }, { ends[0], POLLOUT } };
        assert_int_equal(poll_by_select(fds, 2, 1), 0);
        assert_int_equal(poll_by_select(fds, 3, -1), 1);
        assert_true(fds[0].revents == 0 && fds[1].revents == 0 && fds[2].revents == POLLOUT);

        assert_int_equal(send_nowait(ends[1], "x", 1), 1);
        assert_int_equal(poll_by_select(fds, 3, -1), 2);
        assert_true(fds[1].revents == POLLIN && fds[2].revents == POLLOUT);
}

static void select_reports_an_end_a_device_and_a_closed_descriptor(void **state) {
        other = open("/dev/null", O_RDONLY);
        assert_int_equal(pipe_cloexec(ends), 0);
        struct pollfd fds[] = { { ends[1], POLLIN }, { ends[0], POLLIN }, { other, POLLIN } };
        fd_close(&ends[1]);
        assert_int_equal(poll_by_select(fds, 1, -1), 1);
        assert_int_equal(poll_by_select(fds, 3, -1), 3);
        assert_true(fds[0].revents == POLLNVAL && fds[1].revents == POLLIN && fds[2].revents == POLLIN);
}

static void select_takes_a_descriptor_past_the_size_of_a_set(void **state) {
        struct rlimit limit;
        assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
        limit.rlim_cur = MAX(limit.rlim_cur, 2 * (rlim_t)FD_SETSIZE);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
        assert_int_equal(pipe_cloexec(ends), 0);
        other = fcntl(ends[1], F_DUPFD_CLOEXEC, 2 * FD_SETSIZE - 1);
        struct pollfd fds[] = { { ends[0], POLLIN }, { other, POLLOUT } };
        assert_int_equal(poll_by_select(fds, 2, -1), 1);
        assert_int_equal(fds[1].revents, POLLOUT);
}

static void a_send_neither_waits_nor_raises_a_signal(void **state) {
        static const char bytes[4096];
        assert_int_equal(socketpair_cloexec(ends), 0);
        assert_true(fcntl(ends[0], F_GETFD) & fcntl(ends[1], F_GETFD) & FD_CLOEXEC);
        while (send_nowait(ends[0], bytes, sizeof(bytes)) > 0)
                continue;
        assert_false(fcntl(ends[0], F_GETFL) & O_NONBLOCK);
        fd_close(&ends[1]);
        assert_int_equal(send_nowait(ends[0], bytes, 1), -1);
}

static void a_signal_makes_its_descriptor_readable(void **state) {
        other = signals_open((const int[]){ SIGUSR1, SIGUSR2, 0 });
        struct pollfd signals = { other, POLLIN };
        assert_int_equal(poll_any(&signals, 1, 0), 0);
        raise(SIGUSR2);
        assert_int_equal(poll_any(&signals, 1, -1), 1);
}

static void memory_is_searched_and_wiped_only_up_to_its_size(void **state) {
        char text[] = "a@b@c@";
        assert_ptr_equal(memory_find_last(text, '@', 5), text + 3);
        assert_ptr_equal(memory_find_last(text, 'a', 5), text);
        assert_null(memory_find_last(text, 'a', 0));
        memory_wipe(memory_append(text, "xy", 2), 2);
        assert_memory_equal(text, "xy\0\0c@", sizeof(text));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_teardown(select_tells_what_is_ready_of_what_was_asked, tear_down),
                cmocka_unit_test_teardown(select_reports_an_end_a_device_and_a_closed_descriptor, tear_down),
                cmocka_unit_test_teardown(select_takes_a_descriptor_past_the_size_of_a_set, tear_down),
                cmocka_unit_test_teardown(a_send_neither_waits_nor_raises_a_signal, tear_down),
                cmocka_unit_test_teardown(a_signal_makes_its_descriptor_readable, tear_down),
                cmocka_unit_test(memory_is_searched_and_wiped_only_up_to_its_size),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
