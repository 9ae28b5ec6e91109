#include "guest-agent/tree.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"

#define CGROUP_PREFIX "/sys/fs/cgroup/session-"

struct Tree {
        LIST_ENTRY(Tree) link;
        char *path;
        int fd;
        View *view;
        struct event *kill_timer;
};

static LIST_HEAD(, Tree) released;

Tree *tree_new(const char *id, View *view, Error *error) {
        scoped_free char *path = xasprintf(CGROUP_PREFIX "%s", id);
        int fd = mkdir(path, 0755) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0) {
                error_format_errno(error, errno, "cannot make a cgroup in the guest");
                return NULL;
        }
        Tree *tree = xnew(Tree);
        *tree = (Tree){ .path = ptr_move(&path), .fd = fd, .view = view_ref(view) };
        return tree;
}

static void on_released(evutil_socket_t fd, short what, void *userdata) {
        trees_sweep();
}

/* Removing a cgroup and a mount namespace is slow, so the session's last frames are sent first. */
void tree_release(Tree *tree) {
        LIST_INSERT_HEAD(&released, tree, link);
        event_base_once(agent_loop, -1, EV_TIMEOUT, on_released, NULL, NULL);
}

void trees_sweep(void) {
        for (Tree *tree = LIST_FIRST(&released), *next; tree; tree = next) {
                next = LIST_NEXT(tree, link);
                if (!tree_is_empty(tree))
                        continue;
                LIST_REMOVE(tree, link);
                rmdir(tree->path);
                event_clear(&tree->kill_timer);
                fd_close(&tree->fd);
                view_unref(tree->view);
                free(tree->path);
                free(tree);
        }
}

Tree *tree_find_released(const char *id) {
        Tree *tree;
        LIST_FOREACH(tree, &released, link)
                if (streq(tree->path + strlen(CGROUP_PREFIX), id))
                        return tree;
        return NULL;
}

int tree_cgroup_fd(const Tree *tree) {
        return tree->fd;
}

View *tree_view(const Tree *tree) {
        return tree->view;
}

static char *tree_read(const Tree *tree, const char *file) {
        scoped_free char *path = xasprintf("%s/%s", tree->path, file);
        return knob_read(path);
}

bool tree_is_empty(const Tree *tree) {
        scoped_free char *events = tree_read(tree, "cgroup.events");
        return !events || !strstr(events, "populated 1");
}

void tree_signal(Tree *tree, int number) {
        if (number == SIGKILL) {
                scoped_free char *path = xasprintf("%s/cgroup.kill", tree->path);
                if (knob_write(path, "1") == 0)
                        return;
        }
        scoped_free char *list = tree_read(tree, "cgroup.procs");
        for (char *rest = list, *line; (line = strsep(&rest, "\n"));) {
                pid_t pid = (pid_t)strtol(line, NULL, 10);
                if (pid > 1)
                        kill(pid, number);
        }
}

static void on_grace_over(evutil_socket_t fd, short what, void *userdata) {
        tree_signal(userdata, SIGKILL);
}

void tree_terminate(Tree *tree) {
        if (tree->kill_timer)
                return;
        tree_signal(tree, SIGTERM);
        tree_signal(tree, SIGCONT);
        tree->kill_timer = must(evtimer_new(agent_loop, on_grace_over, tree));
        timer_start(tree->kill_timer, TREE_GRACE_MS);
}

void trees_terminate_released(void) {
        Tree *tree;
        LIST_FOREACH(tree, &released, link)
                tree_terminate(tree);
}
