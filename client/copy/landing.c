/* Every step of a commit is a rename between the target and the hidden folder, where entries have numbers for names. So
 * the same renames, backwards, undo it. */
#include "client/copy/landing.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/limits.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

typedef enum StepKind {
        STEP_IN,
        STEP_OUT,
        STEP_FOLDER, /* only planned, never done */
        STEP_DROPPED,
} StepKind;

typedef struct Step {
        StepKind kind;
        char *path;
        size_t number;
        mode_t mode; /* of a folder */
} Step;

typedef struct Steps {
        Step *at;
        size_t count;
} Steps;

struct Landing {
        char *target;
        int top, stage;
        char stage_name[32];
        size_t numbers;
        Steps planned, done;
        bool keeps_stage;
};

typedef struct Number {
        char text[24];
} Number;

DEFINE_SCOPED(DIR, closedir);

static Number number_name(size_t number) {
        Number name;
        snprintf(name.text, sizeof(name.text), "%zu", number);
        return name;
}

static void steps_add(Steps *steps, StepKind kind, const char *path, size_t number) {
        if ((steps->count & (steps->count - 1)) == 0)
                steps->at = xreallocarray(steps->at, MAX(2 * steps->count, 1), sizeof(Step));
        steps->at[steps->count++] = (Step){ kind, xstrdup(path), number };
}

static void steps_clear(Steps *steps) {
        for (size_t i = 0; i < steps->count; i++)
                free(steps->at[i].path);
        free(steps->at);
}

int landing_open(const char *target, Landing **out, Error *error) {
        return landing_open_at(AT_FDCWD, target, target, out, error);
}

int landing_open_at(int folder, const char *path, const char *target, Landing **out, Error *error) {
        int top = openat(folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (top < 0)
                return error_system(error, errno, "cannot open %s", target);
        char random[13];
        random_hex(random, sizeof(random));
        Landing *landing = *out = xnew(Landing);
        *landing = (Landing){ .target = xstrdup(target), .top = top, .stage = -1 };
        snprintf(landing->stage_name, sizeof(landing->stage_name), ".sbx-landing-%s", random);
        return 0;
}

void landing_free(Landing *landing) {
        if (landing->stage >= 0 && !landing->keeps_stage) {
                for (size_t i = 0; i < landing->numbers; i++)
                        if (unlinkat(landing->stage, number_name(i).text, 0) < 0 && errno != ENOENT)
                                unlinkat(landing->stage, number_name(i).text, AT_REMOVEDIR);
                unlinkat(landing->top, landing->stage_name, AT_REMOVEDIR);
        }
        fd_close(&landing->stage);
        fd_close(&landing->top);
        steps_clear(&landing->planned);
        steps_clear(&landing->done);
        free(landing->target);
        free(landing);
}

static int path_check(const char *path, Error *error) {
        size_t depth = 0;
        for (const char *name = path;; name++) {
                size_t length = strcspn(name, "/");
                if (length <= 2 && strspn(name, ".") == length)
                        return error_set(error, EINVAL, NULL, "the path '%s' does not stay below its folder", path);
                if (depth++ > LIMIT_COPY_DEPTH || (size_t)(name - path) + length > LIMIT_PATH_BYTES)
                        return error_set(error, ENAMETOOLONG, NULL, "the path '%.100s...' is too long or deep", path);
                name += length;
                if (!*name)
                        return 0;
        }
}

static const char *last_name(const char *path) {
        const char *slash = strrchr(path, '/');
        return slash ? slash + 1 : path;
}

/* Returns the folder that holds `path`, or a negative errno: ENOTDIR if something else is on the way. */
static int parent_open(const Landing *landing, const char *path) {
        scoped_fd folder = openat(landing->top, ".", FOLDER_FLAGS);
        for (const char *slash; folder >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
                scoped_free char *name = must(strndup(path, (size_t)(slash - path)));
                int next = openat(folder, name, FOLDER_FLAGS);
                fd_close(&folder);
                folder = next;
        }
        return folder >= 0 ? fd_move(&folder) : error_negative(errno == ELOOP ? ENOTDIR : errno);
}

static int read_whole(int parent, const char *name, Present *present) {
        scoped_fd fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        size_t done = 0;
        ssize_t n = fd < 0 ? -1 : 1;
        while (n > 0 && (n = read(fd, present->data + done, present->size + 1 - done)) > 0)
                done += (size_t)n;
        return n < 0 ? -errno : done == present->size ? 0 : -EAGAIN;
}

int landing_look(const Landing *landing, const char *path, size_t max, Present *out, Error *error) {
        int r = path_check(path, error);
        if (r < 0)
                return r;
        struct stat status = { 0 };
        scoped_fd parent = parent_open(landing, path);
        r = parent < 0 ? parent : fstatat(parent, last_name(path), &status, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
        if (r == -ENOENT || r == -ENOTDIR) {
                *out = (Present){ 0 };
                return 0;
        }

        Present present = { .mode = status.st_mode,
                            .size = (size_t)status.st_size,
                            .inode = { status.st_dev, status.st_ino, status.st_nlink } };
        if (r == 0 && S_ISLNK(present.mode)) {
                present.data = xcalloc(LIMIT_PATH_BYTES + 1, 1);
                r = readlinkat(parent, last_name(path), present.data, LIMIT_PATH_BYTES) < 0 ? -errno : 0;
                present.size = strlen(present.data);
        } else if (r == 0 && S_ISREG(present.mode) && present.size <= max) {
                present.data = xcalloc(present.size + 1, 1);
                r = read_whole(parent, last_name(path), &present);
        }
        if (r < 0) {
                free(present.data);
                return error_system(error, r, "cannot read %s", path);
        }
        *out = present;
        return 0;
}

static int plan(Landing *landing, StepKind kind, const char *path, Error *error) {
        int r = path_check(path, error);
        if (r < 0)
                return r;
        if (landing->planned.count >= LIMIT_COPY_ENTRIES)
                return error_set(error, E2BIG, NULL, "there are more than %d files", LIMIT_COPY_ENTRIES);
        if (landing->stage < 0 && (mkdirat(landing->top, landing->stage_name, 0700) < 0 ||
                                   (landing->stage = openat(landing->top, landing->stage_name, FOLDER_FLAGS)) < 0))
                return error_system(error, errno, "cannot write in %s", landing->target);
        steps_add(&landing->planned, kind, path, landing->numbers++);
        return 0;
}

int landing_add_file(Landing *landing, const char *path, mode_t mode, Error *error) {
        int r = plan(landing, STEP_IN, path, error);
        if (r < 0)
                return r;
        int fd = openat(landing->stage, number_name(landing->numbers - 1).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        mode & 0777);
        return fd < 0 ? error_system(error, errno, "cannot write %s", path) : fd;
}

int landing_add_symlink(Landing *landing, const char *path, const char *target, Error *error) {
        int r = plan(landing, STEP_IN, path, error);
        if (r == 0 && symlinkat(target, landing->stage, number_name(landing->numbers - 1).text) < 0)
                return error_system(error, errno, "cannot make the symlink %s", path);
        return r;
}

int landing_add_folder(Landing *landing, const char *path, mode_t mode, Error *error) {
        int r = plan(landing, STEP_FOLDER, path, error);
        if (r == 0)
                landing->planned.at[landing->planned.count - 1].mode = (mode & 0777) | S_IRWXU;
        return r;
}

int landing_add_removal(Landing *landing, const char *path, Error *error) {
        return plan(landing, STEP_OUT, path, error);
}

size_t landing_count(const Landing *landing) {
        return landing->planned.count;
}

const char *landing_path(const Landing *landing, size_t index) {
        return landing->planned.at[index].path;
}

bool landing_is_folder(const Landing *landing, size_t index) {
        return landing->planned.at[index].kind == STEP_FOLDER;
}

uint64_t landing_drop(Landing *landing, size_t index) {
        Step *step = &landing->planned.at[index];
        struct stat status;
        step->kind = STEP_DROPPED;
        if (fstatat(landing->stage, number_name(step->number).text, &status, AT_SYMLINK_NOFOLLOW) < 0)
                return 0;
        return S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
}

static int rename_step(const Landing *landing, StepKind kind, const char *path, size_t number) {
        scoped_fd parent = parent_open(landing, path);
        if (parent < 0)
                return parent;
        int r = kind == STEP_IN ? renameat(landing->stage, number_name(number).text, parent, last_name(path))
                                : renameat(parent, last_name(path), landing->stage, number_name(number).text);
        return r < 0 ? -errno : 0;
}

static int take_step(Landing *landing, StepKind kind, const char *path, size_t number) {
        int r = rename_step(landing, kind, path, number);
        if (r == 0)
                steps_add(&landing->done, kind, path, number);
        return r;
}

/* The type of what is at `path`, 0 for nothing, or a negative errno. */
static int type_at(const Landing *landing, const char *path) {
        struct stat status;
        scoped_fd parent = parent_open(landing, path);
        if (parent < 0)
                return parent == -ENOENT ? 0 : parent;
        if (fstatat(parent, last_name(path), &status, AT_SYMLINK_NOFOLLOW) < 0)
                return errno == ENOENT ? 0 : -errno;
        return (int)(status.st_mode & S_IFMT);
}

static bool parent_is_empty(const Landing *landing, const char *path) {
        int fd = parent_open(landing, path);
        scoped(closedir) DIR *folder = fd < 0 ? NULL : must(fdopendir(fd));
        for (const struct dirent *entry; folder && (entry = readdir(folder));)
                if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
                        return false;
        return folder;
}

static int take_out(Landing *landing, const char *path) {
        int type = type_at(landing, path);
        return type <= 0 ? type : type == S_IFDIR ? -EISDIR : take_step(landing, STEP_OUT, path, landing->numbers++);
}

static void take_out_empty_parents(Landing *landing, const char *path) {
        scoped_free char *inner = xstrdup(path);
        for (char *slash; (slash = strrchr(inner, '/')) && parent_is_empty(landing, inner);) {
                *slash = '\0';
                if (take_step(landing, STEP_OUT, inner, landing->numbers++) < 0)
                        return;
        }
}

static int make_folder(Landing *landing, const char *path, mode_t mode) {
        int type = type_at(landing, path);
        if (type != 0)
                return type < 0 ? type : type == S_IFDIR ? 0 : -ENOTDIR;
        size_t number = landing->numbers++;
        if (mkdirat(landing->stage, number_name(number).text, mode) < 0)
                return -errno;
        return take_step(landing, STEP_IN, path, number);
}

static int put_in(Landing *landing, const Step *step) {
        int r = 0;
        scoped_fd parent = parent_open(landing, step->path);
        for (const char *slash = step->path; parent < 0 && r == 0 && (slash = strchr(slash + 1, '/'));) {
                scoped_free char *folder = must(strndup(step->path, (size_t)(slash - step->path)));
                r = make_folder(landing, folder, 0777);
        }
        if (r < 0)
                return r;
        if (step->kind == STEP_FOLDER)
                return make_folder(landing, step->path, step->mode);

        /* A folder whose files have all just been removed makes room. */
        scoped_free char *inside = xasprintf("%s/.", step->path);
        r = type_at(landing, step->path) == S_IFDIR && parent_is_empty(landing, inside)
                    ? take_step(landing, STEP_OUT, step->path, landing->numbers++)
                    : take_out(landing, step->path);
        return r < 0 ? r : take_step(landing, STEP_IN, step->path, step->number);
}

int landing_undo(Landing *landing, Error *error) {
        for (; landing->done.count > 0; landing->done.count--) {
                Step *step = &landing->done.at[landing->done.count - 1];
                int r = rename_step(landing, step->kind == STEP_IN ? STEP_OUT : STEP_IN, step->path, step->number);
                if (r < 0) {
                        landing->keeps_stage = true;
                        return error_system(error, r, "%s is half changed, and its replaced files are in %s: %s",
                                            landing->target, landing->stage_name, step->path);
                }
                free(step->path);
        }
        return 0;
}

static int give_up(Landing *landing, const char *path, int code, Error *error) {
        int r = landing_undo(landing, error);
        if (r < 0)
                return r;
        if (code == -ENOTDIR)
                return error_set(error, code, NULL, "%s lies below what is a file or a symlink here", path);
        if (code == -EISDIR)
                return error_set(error, code, NULL, "%s is a folder here, with files in it", path);
        return error_system(error, code, "cannot change %s", path);
}

int landing_commit(Landing *landing, Error *error) {
        const Step *first = landing->planned.at;
        size_t count = landing->planned.count;
        int r;
        for (size_t i = 0; i < count; i++)
                if (first[i].kind == STEP_OUT && (r = take_out(landing, first[i].path)) < 0)
                        return give_up(landing, first[i].path, r, error);
        for (size_t i = 0; i < count; i++)
                if (first[i].kind == STEP_OUT)
                        take_out_empty_parents(landing, first[i].path);
        for (size_t i = 0; i < count; i++)
                if ((first[i].kind == STEP_IN || first[i].kind == STEP_FOLDER) && (r = put_in(landing, &first[i])) < 0)
                        return give_up(landing, first[i].path, r, error);
        return 0;
}
