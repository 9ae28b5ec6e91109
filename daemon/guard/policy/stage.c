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
        Content settled; /* what the host got from it last, or what it began as */
        bool spoiled;    /* a write was refused, so this is not what the guest meant */
};

int stage_open(Policy *policy, GuardOp *op) {
        if (policy->n_stages >= LIMIT_PROTECTED_WRITES)
                return -EMFILE;
        scoped_content content = { 0 };
        int r = content_read(policy->guard, op->entry.path, &content);
        if (r < 0)
                return r;
        scoped_fd fd = memfd_create("protected", MFD_CLOEXEC);
        if (fd < 0 || fchmod(fd, (content.mode ? content.mode : op->mode) & 0777) < 0)
                return -errno;
        r = op->flags & O_TRUNC ? 0 : write_all(fd, content.data, content.size);
        if (r < 0)
                return r;

        Stage *stage = op->file->policy = xnew(Stage);
        stage->settled = content_copy(&content);
        policy->n_stages++;
        op->file->fd = fd_move(&fd);
        op->file->wants_flush = true;
        return 0;
}

/* Gives EPERM, and the content, if it needs the user. */
static int settle(Policy *policy, const GuardOp *op, Content *after) {
        Stage *stage = op->file->policy;
        const char *path = op->entry.path;
        int r = stage->spoiled ? -EFBIG : content_read_fd(op->file->fd, after);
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
        if (!content_equals(&before, after))
                r = (before.mode ? content_rewrite : content_write)(policy->guard, path, after);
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
        if (op->entry.unlinked || (!stage->spoiled && fstat(op->file->fd, &status) == 0 && status.st_size == 0))
                return 0;
        scoped_content after = { 0 };
        int r = settle(policy, op, &after);
        if (r < 0) /* Git removes a file before it writes the new one. */
                removal_undo(policy, op->entry.path);
        return r;
}

int stage_before(Policy *policy, GuardOp *op) {
        Stage *stage = op->file->policy;
        if (op->kind == GUARD_FLUSH)
                return flush(policy, op);
        if ((op->kind != GUARD_WRITE && op->kind != GUARD_TRUNCATE) ||
            (op->kind == GUARD_WRITE ? op->offset : 0) + op->size <= LIMIT_PROTECTED_BYTES)
                return 0;
        stage->spoiled = true;
        return -EFBIG;
}

void stage_release(Policy *policy, const GuardOp *op) {
        Stage *stage = op->file->policy;
        const char *path = op->entry.path;
        scoped_content after = { 0 };
        if (!op->entry.unlinked && !op->entry.hidden) {
                int r = settle(policy, op, &after);
                if (r < 0) {
                        removal_undo(policy, path);
                        link_report(policy->guard->link, &(LinkReport){ .action = "protected", .path = path });
                }
                if (r == -EPERM)
                        question_ask(policy, path, &after);
        }
        content_clear(&stage->settled);
        free(ptr_move(&op->file->policy));
        policy->n_stages--;
}
