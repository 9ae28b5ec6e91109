#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "daemon/core/task.h"

static struct event_base *base;
static unsigned finished, total;
static Condition condition;
static sem_t released;

static int set_up(void **state) {
        base = event_base_new();
        sem_init(&released, 0, 0);
        return tasks_open(base, NULL);
}

static void run_until(unsigned count) {
        while (finished < count)
                event_base_loop(base, EVLOOP_ONCE);
        finished = 0;
}

static void add_without_a_lock(void *argument) {
        for (int round = 0; round < 50; round++) {
                for (volatile int i = 0; i < 1000; i++)
                        *(volatile unsigned *)&total += 1;
                task_yield();
        }
        finished++;
}

static void tasks_never_run_at_the_same_time(void **state) {
        total = 0;
        for (int i = 0; i < 20; i++)
                task_start(add_without_a_lock, NULL);
        run_until(20);
        assert_int_equal(total, 20 * 50 * 1000);
}

static void block(void *argument) {
        off_loop_void(sem_wait(&released));
        finished++;
}

static void release(void *argument) {
        total = (unsigned)tasks_off_loop();
        sem_post(&released);
        finished++;
}

static void a_blocked_task_holds_up_no_other(void **state) {
        task_start(block, NULL);
        task_start(release, NULL);
        run_until(2);
        assert_int_equal(total, 1);
}

static void wait_for_the_deadline(void *argument) {
        uint64_t deadline = deadline_in(30);
        while (task_wait(&condition, deadline))
                continue;
        total = now_monotonic_ms() >= deadline;
        condition_wake(&condition);
        finished++;
}

static void wait_for_the_other(void *argument) {
        while (!total)
                task_wait(&condition, 0);
        finished++;
}

static void a_wait_ends_by_its_deadline_or_by_a_wake(void **state) {
        total = 0;
        task_start(wait_for_the_other, NULL);
        task_start(wait_for_the_deadline, NULL);
        run_until(2);
        assert_int_equal(total, 1);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(tasks_never_run_at_the_same_time),
                cmocka_unit_test(a_blocked_task_holds_up_no_other),
                cmocka_unit_test(a_wait_ends_by_its_deadline_or_by_a_wake),
        };
        return cmocka_run_group_tests(tests, set_up, NULL);
}
