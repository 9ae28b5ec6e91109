#include "daemon/broker/job.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/limits.h"

#define STACK_BYTES MIB
#define UNSENT_BYTES (64 * KIB)

/* The job's thread has it from its start until it writes its last Note. */
typedef struct Running {
        Job job;
        LIST_ENTRY(Running) link;
        RpcCall *call;
        JobWork *work;
        const void *params;
        int r;
        json_t *result;
        Error error;
} Running;

/* What a job's thread writes to the pipe: a notification, or without a method its end. */
typedef struct Note {
        Running *running;
        const char *method;
        json_t *params;
} Note;

typedef struct Thread {
        void (*run)(void *argument);
        void *argument;
} Thread;

static LIST_HEAD(, Running) all;
static size_t n_running;
static int finished[2];
static atomic_uint n_reserved;

int work_reserve(Error *error) {
        if (++n_reserved <= LIMIT_BROKER_JOBS)
                return 0;
        n_reserved--;
        return error_set(error, EDQUOT, NULL, "this user already has %d dials, commands and relayed connections",
                         LIMIT_BROKER_JOBS);
}

void work_release(void) {
        n_reserved--;
}

static void *thread_main(void *argument) {
        scoped_free Thread *thread = argument;
        thread->run(thread->argument);
        work_release();
        return NULL;
}

int thread_start(void (*run)(void *argument), void *argument, Error *error) {
        int r = work_reserve(error);
        if (r < 0)
                return r;

        Thread *thread = xnew(Thread);
        *thread = (Thread){ run, argument };
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        pthread_t id;
        r = pthread_create(&id, &attributes, thread_main, thread);
        pthread_attr_destroy(&attributes);
        if (r == 0)
                return 0;
        work_release();
        free(thread);
        return error_system(error, r, "sbx-broker cannot start a thread");
}

static void running_free(Running *running) {
        fd_close(&running->job.cancel_fd);
        free(running);
}
DEFINE_SCOPED(Running, running_free);

static void note_send(Note note) {
        if (write_all(finished[1], &note, sizeof(note)) < 0)
                abort();
}

void job_notify(Job *job, const char *method, json_t *params) {
        note_send((Note){ (Running *)job, method, params });
}

static void job_main(void *argument) {
        Running *running = argument;
        running->r = running->work(&running->job, running->params, &running->result, &running->error);
        note_send((Note){ running });
}

static void note_pass_on(const Note *note) {
        RpcPeer *peer = rpc_call_peer(note->running->call);
        if (peer && rpc_peer_unsent_bytes(peer) < UNSENT_BYTES)
                rpc_notify(peer, note->method, note->params);
        else
                json_decref(note->params);
}

static void on_note(evutil_socket_t fd, short what, void *userdata) {
        Note note;
        if (read(fd, &note, sizeof(note)) != sizeof(note))
                return;
        if (note.method) {
                note_pass_on(&note);
                return;
        }
        scoped(running_free) Running *running = note.running;
        LIST_REMOVE(running, link);
        n_running--;
        rpc_call_attach_fd(running->call, running->job.answer_fd);
        rpc_call_finish(running->call, running->r, running->result, &running->error);
}

int jobs_open(struct event_base *base, Error *error) {
        if (pipe2(finished, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot make a pipe");
        event_add(must(event_new(base, finished[0], EV_READ | EV_PERSIST, on_note, NULL)), NULL);
        return 0;
}

static void on_cancelled(RpcCall *call, void *userdata) {
        eventfd_write(((Running *)userdata)->job.cancel_fd, 1);
}

int job_start(RpcCall *call, const void *params, JobWork *work, Error *error) {
        scoped(running_free) Running *running = xnew(Running);
        *running = (Running){ .call = call, .work = work, .params = params, .error = { EIO, "failed" } };
        running->job = (Job){ .cancel_fd = eventfd(0, EFD_CLOEXEC), .answer_fd = -1, .order = rpc_call_params(call) };
        if (running->job.cancel_fd < 0)
                return error_system(error, errno, "sbx-broker cannot take more work");
        int r = thread_start(job_main, running, error);
        if (r < 0)
                return r;

        LIST_INSERT_HEAD(&all, running, link);
        n_running++;
        rpc_call_on_cancel(call, on_cancelled, ptr_move(&running));
        return RPC_LATER;
}

size_t jobs_running(void) {
        return n_running;
}

void jobs_cancel(void) {
        Running *running;
        LIST_FOREACH(running, &all, link)
                on_cancelled(running->call, running);
}

void job_allow_seconds(Job *job, unsigned seconds) {
        job->deadline = now_monotonic_ms() + seconds * UINT64_C(1000);
}

bool job_is_cancelled(const Job *job) {
        return poll(&(struct pollfd){ .fd = job->cancel_fd, .events = POLLIN }, 1, 0) > 0;
}

int job_poll(const Job *job, struct pollfd *fds, size_t count, int wait_ms) {
        uint64_t now = now_monotonic_ms();
        if (now >= job->deadline)
                return -ETIMEDOUT;

        for (size_t i = 0; i < count; i++)
                fds[i].revents = 0;
        fds[count] = (struct pollfd){ .fd = job->cancel_fd, .events = POLLIN };
        int left = (int)(job->deadline - now);
        if (poll(fds, count + 1, wait_ms < 0 ? left : MIN(left, wait_ms)) < 0 && errno != EINTR)
                return -errno;
        return fds[count].revents ? -ECANCELED : 0;
}
