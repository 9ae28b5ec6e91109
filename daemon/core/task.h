/* Tasks let work that waits read as straight-line code, while the loop never blocks.
 *
 * A task has a thread of its own, but takes turns with the loop: while it runs the loop is parked, so it may touch
 * any of the daemon's state without a lock. It gives up its turn only in a function that is marked "waits", and in
 * off_loop(), where its thread makes a blocking call while the loop goes on. Across those, anything may change: hold
 * a reference, and look again afterwards. The thread may go on to another task, so leave its state as it was. */
#pragma once

#include <event2/event.h>

#include "proto/rpc.h"

typedef struct Task Task;

/* Something to wait for. All zeroes is a valid one. */
typedef struct Condition {
        LIST_HEAD(, Task) waiters;
} Condition;

int tasks_open(struct event_base *base, Error *error);
/* How many tasks are inside off_loop(). */
size_t tasks_off_loop(void);

/* `run` begins in a later turn of the loop. Tasks begin in the order in which they were started. */
void task_start(void (*run)(void *argument), void *argument);
/* Serves a call from a task, which counts as cancelled once the caller has gone. Returns RPC_LATER. */
int task_dispatch(RpcHandler *handler, RpcCall *call, const void *params);
bool task_is_cancelled(void);

/* Waits for a wake, a cancellation or the deadline, so look at the real state in a loop around it. The deadline is on
 * now_monotonic_ms(); 0 is none. Returns false, at once, if it has passed. */
bool task_wait(Condition *condition, uint64_t deadline);
void condition_wake(Condition *condition);
/* Waits for one turn of the loop. */
void task_yield(void);
/* rpc_call(), and waits. `result` may be NULL. */
int task_call(RpcPeer *peer, const char *method, json_t *params, int fd, uint64_t timeout_ms, json_t **result,
              Error *error);

/* The same for a result that comes with a descriptor, which is -1 if none did. Gives up if the task is cancelled. */
int task_call_for_fd(RpcPeer *peer, const char *method, json_t *params, uint64_t timeout_ms, json_t **result, int *fd,
                     Error *error);

void task_leave_loop(void);
void task_enter_loop(void);

/* Waits. The expression must touch nothing that the loop may change meanwhile. */
#define off_loop(expression)                      \
        ({                                        \
                task_leave_loop();                \
                __auto_type outcome = expression; \
                task_enter_loop();                \
                outcome;                          \
        })

#define off_loop_void(statement)   \
        do {                       \
                task_leave_loop(); \
                statement;         \
                task_enter_loop(); \
        } while (0)

static inline uint64_t deadline_in(uint64_t ms) {
        return now_monotonic_ms() + ms;
}

void timer_arm(struct event *timer, uint64_t ms);
/* Frees *event unless it is NULL, and sets it to NULL. */
void event_clear(struct event **event);

/* Calls `ended` once the process behind `pidfd` has. Takes over the descriptor. */
struct event *process_watch_new(struct event_base *base, int pidfd, event_callback_fn ended, void *userdata);
void process_watch_clear(struct event **watch);
