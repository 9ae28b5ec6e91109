/* Sums up reads and changes for the audit log. In each period the first few files of an action are named, at once. The
 * rest are counted by top-level folder, and sent at the first pause, since a sandbox may be stopped right after. */
#include <fcntl.h>
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"

#define PAUSE_MS 200

typedef enum Action {
        ACTION_READ,
        ACTION_CREATE,
        ACTION_WRITE,
        ACTION_RENAME,
        ACTION_DELETE,
        N_ACTIONS,
} Action;

static const char *const action_names[N_ACTIONS] = { "read", "create", "write", "rename", "delete" };

typedef struct Tally {
        char *files[LIMIT_SUMMARY_ROWS];
        char *folders[LIMIT_SUMMARY_ROWS];
        uint64_t counts[LIMIT_SUMMARY_ROWS + 1]; /* the last is for all that has no folder here */
} Tally;

struct Summary {
        Guard *guard;
        Tally tallies[N_ACTIONS];
        struct event *timer;
        uint64_t began_ms; /* 0 between periods */
        bool busy;         /* since the timer last ran */
        ino_t last_written;
};

static void tally_send(Summary *summary, Action action, bool ends) {
        Tally *tally = &summary->tallies[action];
        for (size_t i = 0; i <= LIMIT_SUMMARY_ROWS; i++) {
                const char *folder = i < LIMIT_SUMMARY_ROWS ? tally->folders[i] : "";
                if (tally->counts[i] > 0)
                        link_report(summary->guard->link, &(LinkReport){ action_names[action], folder, true,
                                                                         "files in this folder", tally->counts[i] });
                tally->counts[i] = 0;
        }
        for (size_t i = 0; ends && i < LIMIT_SUMMARY_ROWS; i++) {
                free(ptr_move(&tally->files[i]));
                free(ptr_move(&tally->folders[i]));
        }
}

static void tick(evutil_socket_t fd, short what, void *userdata) {
        Summary *summary = userdata;
        bool ends = now_monotonic_ms() >= summary->began_ms + LIMIT_SUMMARY_MS;
        for (Action action = 0; (ends || !summary->busy) && action < N_ACTIONS; action++)
                tally_send(summary, action, ends);
        summary->busy = false;
        if (ends) {
                summary->began_ms = summary->last_written = 0;
                event_del(summary->timer);
        }
}

Summary *summary_new(Guard *guard) {
        Summary *summary = xnew(Summary);
        summary->guard = guard;
        summary->timer = must(event_new(guard->base, -1, EV_PERSIST, tick, summary));
        return summary;
}

/* The place of the first `length` bytes of `text` among `names`, where it is added if there is room. */
static size_t name_place(char **names, const char *text, size_t length, bool *added) {
        size_t i = 0;
        while (i < LIMIT_SUMMARY_ROWS && names[i] && (strncmp(names[i], text, length) != 0 || names[i][length]))
                i++;
        *added = i < LIMIT_SUMMARY_ROWS && !names[i];
        if (*added)
                names[i] = must(strndup(text, length));
        return i;
}

static void count(Summary *summary, Action action, const char *path, const char *target) {
        if (summary->began_ms == 0) {
                struct timeval pause = timeval_from_ms(PAUSE_MS);
                summary->began_ms = now_monotonic_ms();
                event_add(summary->timer, &pause);
        }
        summary->busy = true;

        bool added;
        Tally *tally = &summary->tallies[action];
        if (!starts_with(path, ".git/") && name_place(tally->files, path, strlen(path), &added) < LIMIT_SUMMARY_ROWS) {
                scoped_free char *detail = added && target ? xasprintf("to %s", target) : NULL;
                if (added)
                        link_report(summary->guard->link, &(LinkReport){ action_names[action], path, true, detail });
                return;
        }
        const char *slash = strchr(path, '/');
        tally->counts[slash ? name_place(tally->folders, path, slash - path, &added) : LIMIT_SUMMARY_ROWS]++;
}

/* A run of writes to one file counts once. */
static void count_write(Summary *summary, Action action, const GuardOp *op) {
        if (action == ACTION_CREATE || summary->last_written != op->now.status.st_ino)
                count(summary, action, op->entry.path, NULL);
        summary->last_written = op->now.status.st_ino;
}

void summary_add(Summary *summary, const GuardOp *op) {
        switch (op->kind) {
        case GUARD_OPEN:
                if (op->flags & O_TRUNC)
                        count_write(summary, ACTION_WRITE, op);
                else if ((op->flags & O_ACCMODE) != O_WRONLY)
                        count(summary, ACTION_READ, op->entry.path, NULL);
                break;
        case GUARD_WRITE:
        case GUARD_TRUNCATE:
        case GUARD_CHMOD:
                count_write(summary, ACTION_WRITE, op);
                break;
        case GUARD_CREATE:
        case GUARD_MKDIR:
        case GUARD_MKNOD:
        case GUARD_SYMLINK:
                count_write(summary, ACTION_CREATE, op);
                break;
        case GUARD_LINK:
                count(summary, ACTION_CREATE, op->target.path, NULL);
                break;
        case GUARD_RENAME:
                count(summary, ACTION_RENAME, op->entry.path, op->target.path);
                break;
        case GUARD_UNLINK:
        case GUARD_RMDIR:
                count(summary, ACTION_DELETE, op->entry.path, NULL);
                break;
        default:
                break;
        }
}
