/* A protected file that is opened for writing is really a copy in memory. Each close() judges the copy, and writes it
 * to the host or fails. The question waits for the last close, when the content is whole. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/guard/link/link.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/io.h"
#include "proto/limits.h"

struct Stage {
        TAILQ_ENTRY(Stage) entry;
        int fd;
        unsigned users;
        Content settled; /* what the host got from it last, or what it began as */
        bool spoiled;    /* a write was refused, so this is not what the guest meant */
};

static void stage_unref(Policy *policy, Stage *stage) {
        if (--stage->users > 0)
                return;
        TAILQ_REMOVE(&policy->stages, stage, entry);
        fd_close(&stage->fd);
        content_clear(&stage->settled);
        free(stage);
}

static int stage_new(Policy *policy, const GuardOp *op, Stage **made) {
        scoped_content content = { 0 };
        int r = content_read(policy->guard, op->entry.path, &content);
        if (r < 0)
                return r;
        scoped_fd fd = memfd_create("protected", MFD_CLOEXEC);
        if (fd < 0 || fchmod(fd, (content.mode ? content.mode : op->mode) & 0777) < 0)
                return -errno;
        r = write_all(fd, content.data, content.size);
        if (r < 0)
                return r;

        Stage *stage = *made = xnew(Stage);
        *stage = (Stage){ .fd = fd_move(&fd), .settled = content_copy(&content) };
        TAILQ_INSERT_TAIL(&policy->stages, stage, entry);
        return 0;
}

/* While a copy is open it is what the name shows, so a second writer shares it. */
static int stage_for(Policy *policy, const GuardOp *op, Stage **found) {
        size_t count = 0;
        TAILQ_FOREACH(*found, &policy->stages, entry) {
                struct stat status;
                if (op->entry.exists && fstat((*found)->fd, &status) == 0 && status.st_dev == op->entry.status.st_dev &&
                    status.st_ino == op->entry.status.st_ino)
                        return 0;
                count++;
        }
        return count < LIMIT_PROTECTED_WRITES ? stage_new(policy, op, found) : -EMFILE;
}

int stage_open(Policy *policy, GuardOp *op) {
        Stage *stage;
        int r = stage_for(policy, op, &stage);
        if (r < 0)
                return r;
        stage->users++;
        scoped_fd fd = fcntl(stage->fd, F_DUPFD_CLOEXEC, 0);
        if (fd < 0 || ((op->flags & O_TRUNC) && ftruncate(fd, 0) < 0)) {
                r = -errno;
                stage_unref(policy, stage);
                return r;
        }
        op->file->fd = fd_move(&fd);
        op->file->policy = stage;
        op->file->wants_flush = true;
        return 0;
}

/* Gives EPERM, and the content, if it needs the user. */
static int settle(Policy *policy, Stage *stage, const char *path, Content *after) {
        int r = stage->spoiled ? -EFBIG : content_read_fd(stage->fd, after);
        if (r < 0 || content_equals(after, &stage->settled))
                return r;
        scoped_content before = { 0 };
        r = content_read(policy->guard, path, &before);
        if (r == 0)
                r = places_refresh(policy->places, path);
        if (r < 0)
                return r;

        Outlook outlook = { .to = path };
        Role role = role_of(policy, &outlook, path, S_IFREG);
        if (!change_is_harmless(policy, &outlook, path, &role, &before, after))
                return -EPERM;
        r = new_name_check(policy, &outlook);
        if (r < 0)
                return -EACCES;
        r = content_equals(&before, after) ? 0 : content_write(policy->guard, path, after);
        if (r < 0)
                return r;
        content_clear(&stage->settled);
        stage->settled = content_copy(after);
        places_notice(policy->places, path, S_IFREG);
        return 0;
}

static int flush(Policy *policy, GuardOp *op) {
        /* A shell closes the file once before it has written anything. */
        Stage *stage = op->file->policy;
        struct stat status;
        if (op->entry.unlinked || (!stage->spoiled && fstat(stage->fd, &status) == 0 && status.st_size == 0))
                return 0;
        scoped_content after = { 0 };
        int r = settle(policy, stage, op->entry.path, &after);
        if (r < 0) /* Git removes a file before it writes the new one. */
                removal_undo(policy, op->entry.path);
        return r;
}

int stage_before(Policy *policy, GuardOp *op) {
        Stage *stage = op->file->policy;
        if (op->kind == GUARD_FLUSH)
                return flush(policy, op);
        if (op->kind != GUARD_WRITE && op->kind != GUARD_TRUNCATE)
                return 0;
        struct stat status;
        if (fstat(stage->fd, &status) < 0)
                return -errno;
        if (op->size <= LIMIT_PROTECTED_BYTES && status.st_size <= LIMIT_PROTECTED_BYTES)
                return 0;
        stage->spoiled = true;
        return -EFBIG;
}

void stage_release(Policy *policy, const GuardOp *op) {
        Stage *stage = ptr_move(&op->file->policy);
        const char *path = op->entry.path;
        scoped_content after = { 0 };
        if (op->kind == GUARD_RELEASE && stage->users == 1 && path && !op->entry.unlinked && !op->entry.hidden) {
                int r = settle(policy, stage, path, &after);
                if (r < 0) {
                        removal_undo(policy, path);
                        link_report(policy->guard->link, &(LinkReport){ .action = "protected", .path = path });
                }
                if (r == -EPERM)
                        question_ask(policy, path, &after);
        }
        stage_unref(policy, stage);
}
