/* The parts of the policy. Paths are below the share, and "" is the share itself. */
#pragma once

#include "daemon/guard/policy/policy.h"
#include "proto/hidden.h"

typedef struct Places Places;
typedef struct Stage Stage;
typedef struct Question Question;
typedef struct Removal Removal;
typedef struct OpenFile OpenFile;

struct Policy {
        Guard *guard;
        json_t *settings;
        HiddenRules rules; /* borrows from `settings`, as `revealed` does */
        const json_t *revealed;
        bool is_private;

        Places *places;
        size_t n_stages;
        TAILQ_HEAD(, Question) questions;
        TAILQ_HEAD(, Removal) removals;
        TAILQ_HEAD(, OpenFile) open_files;
};

/* tree.c */

char *tree_join(const char *folder, const char *name);
char *tree_parent(const char *path);
const char *tree_name(const char *path);
/* What follows `folder` in `path`, which is "" if they are equal, or NULL if `path` lies elsewhere. Ignores case. */
const char *tree_below(const char *path, const char *folder);
/* Of the name itself. It may pass through symlinks, which cannot lead out of the guard's view. */
bool tree_stat(const Guard *guard, const char *path, struct stat *status);

typedef struct Content {
        mode_t mode; /* with the type; 0 if there is no such file */
        char *data;  /* a symlink's text too; a NUL follows it */
        size_t size;
} Content;

void content_clear(Content *content);
#define scoped_content __attribute__((cleanup(content_clear))) Content
Content content_copy(const Content *content);
bool content_has_same_data(const Content *a, const Content *b);
bool content_equals(const Content *a, const Content *b);
int content_read_fd(int fd, Content *content);
/* A missing file is no error, but a folder or one that is too large is. */
int content_read(const Guard *guard, const char *path, Content *content);
/* Replaces or removes the file in one step, and tells the journal. */
int content_write(Guard *guard, const char *path, const Content *content);
/* The same in place, for a file that the guest has open and will look at again at once. */
int content_rewrite(Guard *guard, const char *path, const Content *content);

/* `type` is a DT_ constant. Returns 0, TREE_SKIP to leave a folder's entries out, or a negative errno to end the walk.
 */
#define TREE_SKIP 1
typedef int TreeVisit(void *userdata, int parent, const char *path, unsigned char type);
/* Visits all below `folder`. Fails with E2BIG beyond `budget` entries. A folder that is too deep or unreadable fails
 * the walk only once the rest has been visited. */
int tree_walk(const Guard *guard, const char *folder, size_t budget, TreeVisit *visit, void *userdata);

/* role.c */

typedef enum RoleKind {
        ROLE_NONE,
        ROLE_RUN,       /* the host runs it, and it belongs to a working tree */
        ROLE_HOOK,      /* the same, in a git folder */
        ROLE_SETTINGS,  /* git's */
        ROLE_POINTER,   /* a `.git` file */
        ROLE_COMMONDIR, /* leads a linked worktree to its repository */
} RoleKind;

typedef struct Role {
        RoleKind kind;
        bool no_symlink; /* the host would follow one here, to run or to overwrite what it leads to */
        size_t owner;    /* the length of the start of the path that the role does not depend on */
} Role;

/* The tree as it will be after an operation: `to` exists, and holds what `from` holds now. Either may be NULL. */
typedef struct Outlook {
        const char *from, *to;
} Outlook;

/* `type` is an S_IF constant. */
Role role_of(const Policy *policy, const Outlook *outlook, const char *path, mode_t type);
bool is_git_folder(const Guard *guard, const Outlook *outlook, const char *path);
/* Whether it is where git keeps a submodule or a linked worktree, or will. */
bool is_inner_git_folder(const Guard *guard, const Outlook *outlook, const char *path);
/* Whether it is one of the names by which git knows its folders. */
bool is_git_folder_sign(const char *name);
/* Whether `outlook->to` is the last name that its folder lacks to be a git folder. */
bool completes_git_folder(const Guard *guard, const Outlook *outlook);

/* places.c */

Places *places_new(Guard *guard);
/* Brings up to date what bears on `path`. Fails once there are too many places to know. */
int places_refresh(Places *places, const char *path);
/* Takes note of a working tree, git folder or symlink at `path`, if it is one. */
void places_notice(Places *places, const char *path, mode_t type);
void places_apply(const Places *places, const char *path, Role *role);
bool places_hold_inode(const Places *places, const struct stat *status);
/* Whether renaming this folder would part a repository from its hooks, or a symlink from its target. */
bool places_forbid_move(const Places *places, const char *folder);
void places_move(Places *places, const char *from, const char *to);
/* Whether a `.git` file in `worktree` that leads to `git_folder` would turn files that are there into hooks. */
bool places_would_adopt(Places *places, const char *worktree, const char *git_folder);
/* The same path in each other working tree that is known, as an array of strings. */
json_t *places_counterparts(const Places *places, const char *path);

/* source.c */

typedef enum PlaceKind {
        PLACE_RUN,        /* it, and all in it */
        PLACE_HOOK_NAMES, /* the files in it that are named as hooks are */
        PLACE_SETTINGS,
        PLACE_WAY,   /* free to write, but it must not become a symlink */
        PLACE_INODE, /* a hook that has a second name somewhere */
} PlaceKind;

typedef struct Place {
        PlaceKind kind;
        char *path;
        dev_t device;
        ino_t inode;
} Place;

typedef enum SourceKind {
        SOURCE_WORKTREE,   /* a folder with a `.git` */
        SOURCE_GIT_FOLDER, /* one of another name */
        SOURCE_SYMLINK,    /* a protected name that the user has linked elsewhere */
} SourceKind;

typedef struct Source {
        TAILQ_ENTRY(Source) entry;
        SourceKind kind;
        char *path;
        Place *places;
        size_t n_places;
        char **inputs; /* the files that it was read from */
        size_t n_inputs;
        uint64_t stamp;
        char **symlinks; /* those found among its hooks */
        size_t n_symlinks;
        bool blind; /* something could not be read, as after the guest took a permission away */
} Source;

/* `git_folder` may be NULL, or says where a working tree's `.git` is going to lead. */
Source *source_read(const Guard *guard, SourceKind kind, const char *path, const char *git_folder);
void source_free(Source *source);
DEFINE_SCOPED(Source, source_free);
bool source_is_stale(const Guard *guard, const Source *source);
/* Where `text` leads from `folder`, if that is in the share and it gets there without a symlink or a detour. */
char *resolve_plainly(const Guard *guard, const char *folder, const char *text);

/* judge.c */

/* Whether the guest may put `after` where `before` is without asking. Either may be no file. */
bool change_is_harmless(Policy *policy, const Outlook *outlook, const char *path, const Role *role,
                        const Content *before, const Content *after);
/* Keeps what a working tree's protected file holds as it is removed, so that it may come back. */
void removal_note(Policy *policy, const char *path);
const Content *removal_find(const Policy *policy, const char *path);
void removals_forget(Policy *policy, const char *folder);
/* Puts it back, if its name is still free. */
void removal_undo(Policy *policy, const char *path);

/* question.c */

/* Asks the user, and makes the change if they agree. What cannot be shown whole is not asked. */
void question_ask(Policy *policy, const char *path, const Content *after);

/* stage.c */

int stage_open(Policy *policy, GuardOp *op);
int stage_before(Policy *policy, GuardOp *op);
void stage_release(Policy *policy, const GuardOp *op);

/* move.c */

int move_check(Policy *policy, GuardOp *op);
/* For an operation that makes the name `outlook->to`. */
int new_name_check(Policy *policy, const Outlook *outlook);

/* alias.c */

OpenFile *open_file_new(Policy *policy, const struct stat *status);
void open_file_free(Policy *policy, OpenFile *file);
/* Notes that a file is about to get a protected or secret name. */
void open_files_mark(Policy *policy, const struct stat *status);
bool open_file_is_alias(const Policy *policy, const GuardEntry *entry);

/* secret.c */

bool secret_is_hidden(Policy *policy, const char *path, const struct stat *status);
bool secret_is_read_only(Policy *policy, const char *path, const struct stat *status);
bool secret_symlink_is_safe(const Policy *policy, const char *path, const char *text);
bool secret_may_move(Policy *policy, const char *from, const char *to, const struct stat *status);
json_t *secrets_list(Policy *policy);
