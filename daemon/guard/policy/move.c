/* A rename gives new names to all that lies below it, and one new name can make a repository of the folder around it.
 * Both are judged here, entry by entry, as if each were written in its new place. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"

typedef struct Move {
        Policy *policy;
        Outlook outlook;
        const char *from, *to; /* the folder that is walked, now and afterwards */
        const char *refusal;
} Move;

static const Content no_file;

/* Whether the entry takes along all that gave it its role, or none of that changes. */
static bool role_is_kept(const Move *move, const char *from, const char *to, const Role *old, const Role *new) {
        return old->kind == new->kind && old->no_symlink == new->no_symlink &&
               (streq(from, to) || (new->owner >= strlen(move->to) && streq(from + old->owner, to + new->owner)));
}

/* With `ask`, a change that is not harmless becomes a request. */
static bool may_arrive(Policy *policy, const Outlook *outlook, const char *from, const char *to, const Role *role,
                       const struct stat *status, bool ask) {
        if (role->kind == ROLE_NONE)
                return !(S_ISLNK(status->st_mode) && role->no_symlink);
        scoped_content before = { 0 };
        scoped_content after = { 0 };
        if (content_read(policy->guard, from, &after) < 0 || !after.mode ||
            (!streq(from, to) && content_read(policy->guard, to, &before) < 0))
                return false;
        if (change_is_harmless(policy, outlook, to, role, &before, &after)) {
                open_files_mark(policy, status);
                return status->st_nlink == 1; /* it could be changed under its other name */
        }
        if (ask) {
                removal_undo(policy, to);
                question_ask(policy, to, &after);
        }
        return false;
}

static bool may_leave(Policy *policy, const char *path, const Role *role) {
        scoped_content content = { 0 };
        return (role->kind != ROLE_HOOK && role->kind != ROLE_SETTINGS) ||
               (content_read(policy->guard, path, &content) == 0 &&
                change_is_harmless(policy, NULL, path, role, &content, &no_file));
}

static bool entry_may_move(Move *move, const char *from, const char *to, mode_t type) {
        Policy *policy = move->policy;
        Role old = role_of(policy, NULL, from, type), new = role_of(policy, &move->outlook, to, type);
        if (old.kind == ROLE_NONE && new.kind == ROLE_NONE && !(S_ISLNK(type) && new.no_symlink))
                return true;
        if (role_is_kept(move, from, to, &old, &new))
                return true;
        struct stat status;
        return tree_stat(policy->guard, from, &status) && may_leave(policy, from, &old) &&
               may_arrive(policy, &move->outlook, from, to, &new, &status, false);
}

static int visit(void *userdata, int parent, const char *from, unsigned char type) {
        Move *move = userdata;
        Policy *policy = move->policy;
        scoped_free char *to = tree_join(move->to, tree_below(from, move->from));
        if (strlen(to) > LIMIT_GUARD_PATH_BYTES)
                return -ENAMETOOLONG;
        places_notice(policy->places, from, DTTOIF(type));

        struct stat status;
        if (!streq(from, to) &&
            (hidden_matches(&policy->rules, from, type == DT_DIR) ||
             hidden_matches(&policy->rules, to, type == DT_DIR)) &&
            (fstatat(parent, tree_name(from), &status, AT_SYMLINK_NOFOLLOW) < 0 ||
             !secret_may_move(policy, from, to, &status))) {
                move->refusal = "hidden";
                return -EACCES;
        }
        if (type != DT_DIR && !entry_may_move(move, from, to, DTTOIF(type))) {
                move->refusal = "protected";
                return -EPERM;
        }
        return 0;
}

int new_name_check(Policy *policy, const Outlook *outlook) {
        if (!completes_git_folder(policy->guard, outlook))
                return 0;
        scoped_free char *folder = tree_parent(outlook->to);
        Move move = { .policy = policy, .outlook = *outlook, .from = folder, .to = folder };
        return tree_walk(policy->guard, folder, LIMIT_MOVED_ENTRIES, visit, &move) < 0 ? -EPERM : 0;
}

static int folder_check(Policy *policy, GuardOp *op, const Outlook *outlook) {
        Move move = { .policy = policy, .outlook = *outlook, .from = outlook->from, .to = outlook->to };
        int r = tree_walk(policy->guard, move.from, LIMIT_MOVED_ENTRIES, visit, &move);
        op->refusal = move.refusal;
        if (r < 0)
                return r == -E2BIG ? -EXDEV : r; /* mv then copies */
        if (!places_forbid_move(policy->places, move.from))
                return 0;
        op->refusal = "protected";
        return -EPERM;
}

static int entry_check(Policy *policy, GuardOp *op, const GuardEntry *source, const GuardEntry *target) {
        Outlook outlook = { source->path, target->path };
        if (!secret_may_move(policy, source->path, target->path, &source->status)) {
                op->refusal = "hidden";
                return -EACCES;
        }

        mode_t type = source->status.st_mode & S_IFMT;
        bool allowed = new_name_check(policy, &outlook) == 0;
        if (allowed && S_ISDIR(type))
                return folder_check(policy, op, &outlook);
        Role old = role_of(policy, NULL, source->path, type), new = role_of(policy, &outlook, target->path, type);
        if (!allowed || !may_leave(policy, source->path, &old) ||
            !may_arrive(policy, &outlook, source->path, target->path, &new, &source->status,
                        !op->flags || !target->exists)) {
                op->refusal = "protected";
                return -EPERM;
        }
        if (old.kind == ROLE_RUN) /* an editor's backup, before it writes the file anew */
                removal_note(policy, source->path);
        return 0;
}

int move_check(Policy *policy, GuardOp *op) {
        int r = entry_check(policy, op, &op->entry, &op->target);
        return r == 0 && (op->flags & RENAME_EXCHANGE) ? entry_check(policy, op, &op->target, &op->entry) : r;
}
