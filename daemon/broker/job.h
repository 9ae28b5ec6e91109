/* One call from sbxd. Resolvers, commands and libcurl all block, so each job has a thread, and holds up no other. */
#pragma once

#include <poll.h>

#include "proto/rpc.h"

typedef struct Job Job;

/* Runs on the job's thread. As an RpcHandler, but it cannot answer later. */
typedef int JobWork(Job *job, const void *params, json_t **result, Error *error);

struct Job {
        uint64_t deadline; /* on now_monotonic_ms() */
        int cancel_fd;     /* readable once sbxd has given up */
        int answer_fd;     /* goes with the result */
        json_t *order;     /* what the parameters borrow from */
};

int jobs_open(struct event_base *base, Error *error);
/* For an RpcHandler to return. */
int job_start(RpcCall *call, const void *params, JobWork *work, Error *error);
/* From the job's thread: a notification on the call's connection, dropped if sbxd lags. Takes over `params`. */
void job_notify(Job *job, const char *method, json_t *params);
size_t jobs_running(void);
void jobs_cancel(void);

/* Takes one of LIMIT_BROKER_JOBS places, and gives it back. */
int work_reserve(Error *error);
void work_release(void);
/* Starts a thread that holds one. */
int thread_start(void (*run)(void *argument), void *argument, Error *error);

void job_allow_seconds(Job *job, unsigned seconds);
bool job_is_cancelled(const Job *job);
/* poll(), for at most `wait_ms` unless that is negative. `fds` needs room for one more. Returns 0, -ECANCELED, or
 * -ETIMEDOUT for the job's deadline. */
int job_poll(const Job *job, struct pollfd *fds, size_t count, int wait_ms);
