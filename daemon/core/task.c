#include "daemon/core/task.h"

#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define STACK_BYTES (2 * MIB) /* address space only; libvirt's calls go deep */
#define THREAD_RETRY_MS 100
#define QUIET_MS 1000
#define IDLE_WORKERS_MAX 4 /* each keeps the pages of stack that it has touched */

/* A thread. Making one takes longer than most tasks, so a few are kept for the next. */
typedef struct Worker {
        sem_t turn;
        Task *task;
} Worker;

struct Task {
        void (*run)(void *argument);
        void *argument;
        Worker *worker; /* NULL until it begins */
        struct event *timer;
        TAILQ_ENTRY(Task) ready_link;
        LIST_ENTRY(Task) wait_link;
        bool waiting, cancelled, finished;
};

/* One loop a process, so one of these. `mutex` guards `ready`; the rest belongs to whoever has the turn. */
static struct {
        struct event_base *base;
        pthread_mutex_t mutex;
        TAILQ_HEAD(, Task) ready;
        int wake_fd;
        struct event *wake, *quiet;
        sem_t loop_turn;
        size_t off_loop;
        Worker *idle[IDLE_WORKERS_MAX];
        size_t n_idle;
} scheduler = { .mutex = PTHREAD_MUTEX_INITIALIZER, .ready = TAILQ_HEAD_INITIALIZER(scheduler.ready) };

static _Thread_local Task *current;

static void take(sem_t *turn) {
        while (sem_wait(turn) < 0)
                continue;
}

static void make_ready(Task *task) {
        pthread_mutex_lock(&scheduler.mutex);
        bool first = TAILQ_EMPTY(&scheduler.ready);
        TAILQ_INSERT_TAIL(&scheduler.ready, task, ready_link);
        pthread_mutex_unlock(&scheduler.mutex);
        if (first)
                eventfd_write(scheduler.wake_fd, 1);
}

static void *worker_main(void *argument) {
        Worker worker = { .task = argument };
        sem_init(&worker.turn, 0, 0);
        for (;;) {
                current = worker.task;
                current->worker = &worker;
                current->run(current->argument);
                current->finished = true;
                if (scheduler.n_idle == IDLE_WORKERS_MAX)
                        break;
                scheduler.idle[scheduler.n_idle++] = &worker;
                sem_post(&scheduler.loop_turn);
                take(&worker.turn);
        }
        sem_post(&scheduler.loop_turn);
        return NULL;
}

static bool worker_start(Task *task) {
        if (scheduler.n_idle > 0) {
                Worker *worker = scheduler.idle[--scheduler.n_idle];
                worker->task = task;
                sem_post(&worker->turn);
                return true;
        }

        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        int r = pthread_create(&thread, &attributes, worker_main, task);
        pthread_attr_destroy(&attributes);
        return r == 0;
}

static void give_turn(Task *task) {
        if (task->worker) {
                sem_post(&task->worker->turn);
        } else if (!worker_start(task)) {
                timer_arm(task->timer, THREAD_RETRY_MS);
                return;
        }

        take(&scheduler.loop_turn);
        if (task->finished) {
                event_free(task->timer);
                free(task);
                timer_arm(scheduler.quiet, QUIET_MS);
        }
}

static void on_wake(evutil_socket_t fd, short what, void *userdata) {
        eventfd_t ignored;
        eventfd_read(fd, &ignored);

        /* Tasks that become ready meanwhile wait for the next turn, so that sockets get theirs. */
        TAILQ_HEAD(, Task) batch = TAILQ_HEAD_INITIALIZER(batch);
        pthread_mutex_lock(&scheduler.mutex);
        TAILQ_CONCAT(&batch, &scheduler.ready, ready_link);
        pthread_mutex_unlock(&scheduler.mutex);

        Task *task, *next;
        TAILQ_FOREACH_SAFE(task, &batch, ready_link, next)
                give_turn(task);
}

static void task_wake(Task *task) {
        if (!task->waiting)
                return;
        task->waiting = false;
        LIST_REMOVE(task, wait_link);
        event_del(task->timer);
        make_ready(task);
}

static void on_timer(evutil_socket_t fd, short what, void *userdata) {
        Task *task = userdata;
        if (task->worker)
                task_wake(task);
        else
                make_ready(task);
}

/* A start or a long listing takes megabytes for a moment, which malloc() would keep. */
static void on_quiet(evutil_socket_t fd, short what, void *userdata) {
        malloc_trim(0);
}

int tasks_open(struct event_base *base, Error *error) {
        scheduler.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (scheduler.wake_fd < 0)
                return error_system(error, errno, "cannot make an eventfd");
        scheduler.base = base;
        sem_init(&scheduler.loop_turn, 0, 0);
        scheduler.wake = must(event_new(base, scheduler.wake_fd, EV_READ | EV_PERSIST, on_wake, NULL));
        event_add(scheduler.wake, NULL);
        scheduler.quiet = must(evtimer_new(base, on_quiet, NULL));
        timer_arm(scheduler.quiet, QUIET_MS);
        return 0;
}

size_t tasks_off_loop(void) {
        return scheduler.off_loop;
}

static Task *task_new(void (*run)(void *argument), void *argument) {
        Task *task = xnew(Task);
        task->run = run;
        task->argument = argument;
        task->timer = must(evtimer_new(scheduler.base, on_timer, task));
        make_ready(task);
        return task;
}

void task_start(void (*run)(void *argument), void *argument) {
        task_new(run, argument);
}

bool task_is_cancelled(void) {
        return current->cancelled;
}

void task_leave_loop(void) {
        assert(current);
        scheduler.off_loop++;
        sem_post(&scheduler.loop_turn);
}

void task_enter_loop(void) {
        make_ready(current);
        take(&current->worker->turn);
        scheduler.off_loop--;
}

void task_yield(void) {
        off_loop_void((void)0);
}

bool task_wait(Condition *condition, uint64_t deadline) {
        uint64_t now = now_monotonic_ms();
        assert(current);
        if (deadline && now >= deadline)
                return false;

        if (deadline)
                timer_arm(current->timer, deadline - now);
        current->waiting = true;
        LIST_INSERT_HEAD(&condition->waiters, current, wait_link);
        sem_post(&scheduler.loop_turn);
        take(&current->worker->turn);
        return true;
}

void condition_wake(Condition *condition) {
        while (!LIST_EMPTY(&condition->waiters))
                task_wake(LIST_FIRST(&condition->waiters));
}

typedef struct Dispatch {
        RpcHandler *handler;
        RpcCall *call;
        const void *params;
} Dispatch;

static void dispatch_run(void *argument) {
        scoped_free Dispatch *dispatch = argument;
        json_t *result = NULL;
        Error error = { .code = EIO, .message = "failed" };
        int r = dispatch->handler(dispatch->call, dispatch->params, &result, &error);
        rpc_call_finish(dispatch->call, r, result, &error);
}

static void on_call_cancelled(RpcCall *call, void *userdata) {
        Task *task = userdata;
        task->cancelled = true;
        task_wake(task);
}

int task_dispatch(RpcHandler *handler, RpcCall *call, const void *params) {
        Dispatch *dispatch = xnew(Dispatch);
        *dispatch = (Dispatch){ handler, call, params };
        rpc_call_on_cancel(call, on_call_cancelled, task_new(dispatch_run, dispatch));
        return RPC_LATER;
}

typedef struct Reply {
        Condition arrived;
        RpcPeer *fd_from;
        int fd;
        bool done;
        json_t *result;
        Error error;
} Reply;

static void on_reply(json_t *result, const Error *error, void *userdata) {
        Reply *reply = userdata;
        reply->done = true;
        if (reply->fd_from && result)
                reply->fd = rpc_peer_take_answer_fd(reply->fd_from);
        reply->result = json_incref(result);
        if (error)
                reply->error = *error;
        condition_wake(&reply->arrived);
}

int task_call(RpcPeer *peer, const char *method, json_t *params, int fd, uint64_t timeout_ms, json_t **result,
              Error *error) {
        Reply reply = { 0 };
        rpc_call(peer, method, params, fd, timeout_ms, on_reply, &reply);
        while (!reply.done)
                task_wait(&reply.arrived, 0);

        if (!reply.result)
                return error_copy(error, &reply.error);
        if (result)
                *result = reply.result;
        else
                json_decref(reply.result);
        return 0;
}

int task_call_for_fd(RpcPeer *peer, const char *method, json_t *params, uint64_t timeout_ms, json_t **result, int *fd,
                     Error *error) {
        Reply reply = { .fd_from = peer, .fd = -1 };
        RpcPending *pending = rpc_call(peer, method, params, -1, timeout_ms, on_reply, &reply);
        while (!reply.done && !task_is_cancelled())
                task_wait(&reply.arrived, 0);

        if (!reply.done) {
                rpc_pending_cancel(pending);
                return error_set(error, ECANCELED, NULL, "the call was cancelled");
        }
        if (!reply.result)
                return error_copy(error, &reply.error);
        *result = reply.result;
        *fd = reply.fd;
        return 0;
}

void timer_arm(struct event *timer, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        evtimer_add(timer, &wait);
}

void event_clear(struct event **event) {
        if (*event)
                event_free(ptr_move(event));
}

struct event *process_watch_new(struct event_base *base, int pidfd, event_callback_fn ended, void *userdata) {
        struct event *watch = must(event_new(base, pidfd, EV_READ, ended, userdata));
        event_add(watch, NULL);
        return watch;
}

void process_watch_clear(struct event **watch) {
        if (!*watch)
                return;
        int pidfd = event_get_fd(*watch);
        event_clear(watch);
        close(pidfd);
}
