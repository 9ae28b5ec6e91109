/* The policy's hooks, and the methods by which sbxd sets it. Secrets are hidden by name (secret.c). What the host would
 * run has a role (role.c, places.c), and changes only in ways that are harmless (judge.c) or approved (question.c). */
#include <stdio.h>
#include <string.h>

#include "daemon/guard/link/link.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"

typedef struct Settings {
        json_t *hide, *unhide, *revealed;
        bool is_private;
} Settings;

typedef struct Revealed {
        const char *path;
        bool writable;
} Revealed;

/* sbxd may put a folder's path, escaped, before the user's pattern. */
static const RpcField glob_field = { .type = RPC_STRING,
                                     .min = 1,
                                     .max = LIMIT_HIDE_GLOB_BYTES + 2 * LIMIT_PATH_BYTES + 1 };

static const RpcField revealed_fields[] = {
        { "path", RPC_STRING, RPC_REQUIRED, offsetof(Revealed, path), "Below the share.", .min = 1 },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(Revealed, writable), "The guest may change it." },
        { 0 },
};

static const RpcField revealed_field = { .type = RPC_OBJECT, .fields = revealed_fields };

static const RpcField settings_fields[] = {
        { "hide", RPC_LIST, RPC_OPTIONAL, offsetof(Settings, hide), "Further secrets.", .item = &glob_field },
        { "unhide", RPC_LIST, RPC_OPTIONAL, offsetof(Settings, unhide), "What is no secret.", .item = &glob_field },
        { "revealed", RPC_LIST, RPC_OPTIONAL, offsetof(Settings, revealed), "Granted secrets.",
          .item = &revealed_field },
        { "private", RPC_BOOL, RPC_OPTIONAL, offsetof(Settings, is_private), "Tell sbxd of the first read." },
        { 0 },
};

static void settings_use(Policy *policy, json_t *whole, const Settings *settings) {
        json_incref(whole);
        json_decref(policy->settings);
        policy->settings = whole;
        policy->rules = (HiddenRules){ policy->guard->host_path, settings->hide, settings->unhide };
        policy->revealed = settings->revealed;
        policy->is_private = settings->is_private;
}

int policy_start(Guard *guard, json_t *whole, Error *error) {
        Settings settings = { 0 };
        int r = rpc_decode(settings_fields, whole, &settings, error);
        if (r < 0)
                return r;
        Policy *policy = guard->policy = xnew(Policy);
        *policy = (Policy){ .guard = guard, .places = places_new(guard) };
        TAILQ_INIT(&policy->questions);
        TAILQ_INIT(&policy->removals);
        TAILQ_INIT(&policy->open_files);
        settings_use(policy, whole, &settings);
        return 0;
}

static int policy_set(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Guard *guard = link_userdata(call);
        settings_use(guard->policy, rpc_call_params(call), params);
        return 0;
}

static int hidden_list(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Guard *guard = link_userdata(call);
        *result = secrets_list(guard->policy);
        return 0;
}

const RpcMethod policy_methods[] = {
        { "policy.set", policy_set, settings_fields, sizeof(Settings) },
        { "hidden.list", hidden_list },
        { 0 },
};

bool policy_is_private(const Policy *policy) {
        return policy->is_private;
}

bool policy_hides(Guard *guard, const GuardEntry *entry) {
        return secret_is_hidden(guard->policy, entry->path, &entry->status);
}

static int refuse(GuardOp *op, const char *refusal) {
        op->refusal = refusal;
        return streq(refusal, "hidden") ? -EACCES : -EPERM;
}

/* For a change that needs no copy to be written first: a removal, a new mode or a new symlink. */
static int judge_at_once(Policy *policy, GuardOp *op, const Role *role) {
        const char *path = op->entry.path;
        scoped_content before = { 0 };
        if (content_read(policy->guard, path, &before) < 0)
                return op->kind == GUARD_UNLINK && role->kind == ROLE_RUN ? 0 : refuse(op, "protected");

        Content after = { 0 };
        if (op->kind == GUARD_CHMOD)
                after = (Content){ (before.mode & S_IFMT) | (op->mode & 0777), before.data, before.size };
        else if (op->kind == GUARD_SYMLINK)
                after = (Content){ S_IFLNK | 0777, (char *)op->text, strlen(op->text) };

        if (!change_is_harmless(policy, NULL, path, role, &before, &after)) {
                if (op->kind == GUARD_SYMLINK)
                        removal_undo(policy, path);
                question_ask(policy, path, &after);
                return refuse(op, "protected");
        }
        if (op->kind == GUARD_UNLINK && role->kind == ROLE_RUN)
                removal_note(policy, path);
        return 0;
}

/* A symlink that stands for a folder such as .vscode is as protected as the files behind it. */
static Role entry_role(const Policy *policy, const char *path, mode_t type) {
        Role role = role_of(policy, &(Outlook){ .to = path }, path, type);
        if (S_ISLNK(type) && role.no_symlink && role.kind == ROLE_NONE)
                role.kind = ROLE_RUN;
        return role;
}

/* `git init` makes this one to learn whether the file system has symlinks. */
static bool is_gits_probe(const GuardOp *op) {
        return streq(op->text, "testing") && op->entry.name[0] == 't' && strlen(op->entry.name) == strlen("tXXXXXX");
}

static int symlink_check(Policy *policy, GuardOp *op) {
        if (!secret_symlink_is_safe(policy, op->entry.path, op->text))
                return refuse(op, "hidden");
        Role role = entry_role(policy, op->entry.path, S_IFLNK);
        if (role.kind == ROLE_NONE ||
            (is_gits_probe(op) && entry_role(policy, op->entry.path, S_IFREG).kind == ROLE_NONE))
                return 0;
        return judge_at_once(policy, op, &role);
}

static int link_check(Policy *policy, GuardOp *op) {
        mode_t type = op->entry.status.st_mode & S_IFMT;
        if (hidden_matches(&policy->rules, op->entry.path, false) ||
            hidden_matches(&policy->rules, op->target.path, false))
                return refuse(op, "hidden");
        if (entry_role(policy, op->entry.path, type).kind != ROLE_NONE ||
            entry_role(policy, op->target.path, type).kind != ROLE_NONE ||
            new_name_check(policy, &(Outlook){ .to = op->target.path }) < 0)
                return refuse(op, "protected");
        return 0;
}

static bool is_linked_hook(const Policy *policy, const GuardEntry *entry) {
        return entry->exists && entry->status.st_nlink > 1 && places_hold_inode(policy->places, &entry->status);
}

static int file_check(Policy *policy, GuardOp *op) {
        const GuardEntry *entry = &op->entry;
        if (entry->unlinked)
                return 0;
        Role role = entry_role(policy, entry->path, entry->exists ? entry->status.st_mode & S_IFMT : S_IFREG);
        if (role.kind == ROLE_NONE)
                return op->kind != GUARD_UNLINK && is_linked_hook(policy, entry) ? refuse(op, "protected") : 0;

        switch (op->kind) {
        case GUARD_OPEN:
        case GUARD_CREATE:
                op->taken_over = true;
                return 0;
        case GUARD_CHMOD:
                return S_ISDIR(entry->status.st_mode) ? 0 : judge_at_once(policy, op, &role);
        case GUARD_UNLINK:
                return judge_at_once(policy, op, &role);
        default: /* also through a descriptor from before the file was protected */
                return refuse(op, "protected");
        }
}

static int change_check(Policy *policy, GuardOp *op) {
        const GuardEntry *entries[] = { &op->entry, &op->target };
        for (size_t i = 0; i < N_ELEMENTS(entries) && entries[i]->path; i++) {
                if (entries[i]->exists && secret_is_read_only(policy, entries[i]->path, &entries[i]->status))
                        return refuse(op, "hidden");
                int r = op->kind == GUARD_WRITE || op->kind == GUARD_TOUCH
                                ? 0
                                : places_refresh(policy->places, entries[i]->path);
                if (r < 0)
                        return r;
        }
        if (!op->entry.exists && new_name_check(policy, &(Outlook){ .to = op->entry.path }) < 0)
                return refuse(op, "protected");

        switch (op->kind) {
        case GUARD_TOUCH:
        case GUARD_MKDIR:
        case GUARD_RMDIR:
                return 0;
        case GUARD_SYMLINK:
                return symlink_check(policy, op);
        case GUARD_LINK:
                return link_check(policy, op);
        case GUARD_RENAME:
                return move_check(policy, op);
        default:
                return file_check(policy, op);
        }
}

int policy_before(Guard *guard, GuardOp *op) {
        Policy *policy = guard->policy;
        const GuardFile *file = op->file;
        if (file && file->substituted)
                return stage_before(policy, op);
        if (open_file_is_alias(policy, &op->entry))
                return refuse(op, "protected");
        if (op->kind == GUARD_READLINK)
                places_notice(policy->places, op->entry.path, S_IFLNK);
        return op->changes ? change_check(policy, op) : 0;
}

int policy_perform(Guard *guard, GuardOp *op) {
        return stage_open(guard->policy, op);
}

static void after_rename(Policy *policy, const GuardOp *op) {
        if (!S_ISDIR(op->entry.status.st_mode) && !(op->flags & RENAME_EXCHANGE))
                return;
        /* No path starts with a slash, so this one is free for the exchange. */
        if (op->flags & RENAME_EXCHANGE)
                places_move(policy->places, op->target.path, "/exchanged");
        places_move(policy->places, op->entry.path, op->target.path);
        places_move(policy->places, "/exchanged", op->entry.path);
        removals_forget(policy, op->entry.path);
        removals_forget(policy, op->target.path);
}

static void after_file(Policy *policy, const GuardOp *op) {
        GuardFile *file = op->file;
        if (op->kind == GUARD_RELEASE && file->substituted)
                stage_release(policy, op);
        else if (op->kind == GUARD_RELEASE)
                open_file_free(policy, ptr_move(&file->policy));
        else if ((op->kind == GUARD_OPEN || op->kind == GUARD_CREATE) && op->result == 0 && !file->substituted)
                file->policy = open_file_new(policy, op->kind == GUARD_OPEN ? &op->entry.status : &op->now.status);
}

void policy_after(Guard *guard, const GuardOp *op) {
        Policy *policy = guard->policy;
        if (op->file)
                after_file(policy, op);
        if (streq(op->refusal, "hidden") || streq(op->refusal, "protected")) {
                const char *path = op->target.path && !op->entry.hidden ? op->target.path : op->entry.path;
                link_report(guard->link, &(LinkReport){ .action = op->refusal, .path = path });
        }
        if (op->result < 0 || !op->changes)
                return;
        if (op->kind == GUARD_RENAME)
                after_rename(policy, op);
        if (op->kind == GUARD_RENAME || !op->entry.exists)
                places_notice(policy->places, op->target.path ? op->target.path : op->entry.path, S_IFREG);
}
