/* Child processes. The loop must never wait for a file server or a slow disk, so such work is a job: a function that
 * runs in a forked child, under a deadline. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

/* Starts reaping. `reaped` runs after each round, in which orphans may have ended too. */
void children_init(void (*reaped)(void));
bool children_remain(void);

typedef void ChildEnded(int wait_status, void *userdata);
void child_watch(pid_t pid, ChildEnded *ended, void *userdata);
void child_unwatch(pid_t pid);

/* A job inherits no descriptors but 0 to 2 and those that went through here. Takes over `fd`. */
int job_share_fd(int fd);

/* `work` sees a copy of the agent's memory. `done` may be NULL; it runs once, from the loop, with NULL for success.
 * At the deadline the child is killed and `done` gets ETIMEDOUT at once, since a child that waits for a file server
 * may not be able to die. */
typedef int JobWork(void *userdata, Error *error);
typedef void JobDone(const Error *error, void *userdata);
void job_start(JobWork *work, JobDone *done, void *userdata, uint64_t timeout_ms);

/* For jobs: tries until `attempt` gives something other than -EAGAIN, or the time is up. */
int retry_for(uint64_t ms, JobWork *attempt, void *userdata, Error *error);

/* Before exec(): undoes what only the agent should have. */
void process_reset(void);

/* Writes a value into a file of /proc or /sys. */
int knob_write(const char *path, const char *value);
/* Reads one, without its last newline. NULL if that fails. */
char *knob_read(const char *path);
