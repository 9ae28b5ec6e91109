#include "client/ui/task.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/portable.h"
#include "proto/text.h"

#define ANSWER_FD 3
#define READ_BYTES 65536

/* As after an exec: what was handled is not any more, and what the caller of sbxctl ignored stays so. */
static void forget_signal_handlers(void) {
        for (int number = 1; number < NSIG; number++) {
                struct sigaction action;
                if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
                        signal(number, SIG_DFL);
        }
}

static bool arrange_descriptors(bool has_terminal, int output, int answer) {
        if (!has_terminal) {
                /* Out of reach of a Ctrl-C that is meant for a session. */
                setsid();
                int nothing = open("/dev/null", O_RDONLY);
                if (dup2(nothing, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
                    dup2(output, STDERR_FILENO) < 0)
                        return false;
        }
        if (dup2(answer, ANSWER_FD) < 0 || fcntl(ANSWER_FD, F_SETFD, FD_CLOEXEC) < 0)
                return false;
        close_from(ANSWER_FD + 1);
        return true;
}

static int work_and_answer(const char *socket, Work *work, const json_t *params) {
        scoped(link_free) Link *link = link_new(socket);
        json_auto_t *result = NULL;
        Error error = { 0 };
        int r = work(link, params, &result, &error);
        text_make_utf8(error.message);
        text_make_utf8(error.hint);

        json_auto_t *answer =
                r < 0 ? json_pack("{so}", "error", rpc_error_to_json(&error)) : json_pack("{sO*}", "result", result);
        fflush(stdout);
        return json_dumpfd(answer, ANSWER_FD, JSON_COMPACT) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int pipe_open(int *ours, int *theirs, Error *error) {
        int ends[2];
        if (pipe(ends) < 0)
                return error_system(error, errno, "cannot make a pipe");
        *ours = ends[0];
        *theirs = ends[1];
        fd_set_nonblocking(*ours, true);
        return 0;
}

int task_start(const char *socket, Work *work, const json_t *params, bool has_terminal, Task **task, Error *error) {
        scoped_fd output = -1, answer = -1, childs_output = -1, childs_answer = -1;
        int r = pipe_open(&output, &childs_output, error);
        if (r < 0 || (r = pipe_open(&answer, &childs_answer, error)) < 0)
                return r;

        /* Until the child has dropped our handlers, a signal for it would be reported as ours. */
        sigset_t all, before;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, &before);
        pid_t pid = fork();
        r = pid < 0 ? error_system(error, errno, "cannot start a process") : 0;
        if (pid == 0)
                forget_signal_handlers();
        sigprocmask(SIG_SETMASK, &before, NULL);
        if (r < 0)
                return r;
        if (pid == 0) {
                setlocale(LC_CTYPE, "C");
                _exit(arrange_descriptors(has_terminal, childs_output, childs_answer)
                              ? work_and_answer(socket, work, params)
                              : EXIT_FAILURE);
        }

        *task = xnew(Task);
        **task = (Task){
                pid, has_terminal, fd_move(&output), fd_move(&answer), must(evbuffer_new()), must(evbuffer_new())
        };
        return 0;
}

void task_free(Task *task) {
        if (!task)
                return;
        if (!task_has_ended(task))
                kill(task->pid, SIGTERM);
        fd_close(&task->output_fd);
        fd_close(&task->answer_fd);
        waitpid(task->pid, NULL, 0);
        evbuffer_free(task->output);
        evbuffer_free(task->answer);
        free(task);
}

static void read_pipe(int *fd, struct evbuffer *buffer) {
        int n = *fd < 0 ? 0 : evbuffer_read(buffer, *fd, READ_BYTES);
        if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR))
                fd_close(fd);
}

void task_read(Task *task) {
        read_pipe(&task->output_fd, task->output);
        read_pipe(&task->answer_fd, task->answer);
}

char *task_next_line(Task *task) {
        return evbuffer_readln(task->output, NULL, EVBUFFER_EOL_LF);
}

bool task_has_ended(const Task *task) {
        return task->output_fd < 0 && task->answer_fd < 0;
}

int task_outcome(Task *task, json_t **result, Error *error) {
        json_auto_t *answer =
                json_loadb((const char *)evbuffer_pullup(task->answer, -1), evbuffer_get_length(task->answer), 0, NULL);
        if (!answer)
                return error_set(error, ECANCELED, NULL, "it was interrupted");
        if (json_object_get(answer, "error"))
                return rpc_error_from_json(json_object_get(answer, "error"), error);
        *result = json_incref(json_object_get(answer, "result"));
        return 0;
}
