#include "guest-agent/view.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include "guest-agent/child.h"
#include "proto/log.h"

static TAILQ_HEAD(, View) views = TAILQ_HEAD_INITIALIZER(views);
static View *bare;

static View *view_of_self(Error *error) {
        struct stat status;
        scoped_fd fd = job_share_fd(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC));
        if (fd < 0 || fstat(fd, &status) < 0) {
                error_format_errno(error, errno, "cannot open a mount namespace");
                return NULL;
        }
        View *view = xnew(View);
        *view = (View){ .references = 1, .fd = fd_move(&fd), .inode = status.st_ino };
        TAILQ_INSERT_TAIL(&views, view, link);
        return view;
}

int views_init(Error *error) {
        if (!view_main() && !view_of_self(error))
                return -error->code;
        bare = view_new(error);
        if (!bare)
                return -error->code;
        TAILQ_REMOVE(&views, bare, link);
        return 0;
}

View *view_bare(void) {
        return bare;
}

View *view_main(void) {
        return TAILQ_FIRST(&views);
}

View *view_next(const View *view) {
        return TAILQ_NEXT(view, link);
}

/* The agent steps into the copy and back, so that the view exists before any process that could leave it or end. */
View *view_new(Error *error) {
        if (unshare(CLONE_NEWNS) < 0) {
                error_format_errno(error, errno, "cannot make a mount namespace");
                return NULL;
        }
        View *view = view_of_self(error);

        Error stranded;
        if (view_enter(view_main(), &stranded) < 0)
                log_error("%s", stranded.message);
        return view;
}

View *view_ref(View *view) {
        view->references++;
        return view;
}

void view_unref(View *view) {
        if (!view || --view->references > 0)
                return;
        TAILQ_REMOVE(&views, view, link);
        fd_close(&view->fd);
        free(view);
}

int view_enter(const View *view, Error *error) {
        return setns(view->fd, CLONE_NEWNS) < 0 ? error_system(error, errno, "cannot enter a mount namespace") : 0;
}

bool view_holds_process(const View *view, pid_t pid) {
        scoped_free char *path = xasprintf("/proc/%d/ns/mnt", pid);
        struct stat status;
        return stat(path, &status) == 0 && status.st_ino == view->inode;
}
