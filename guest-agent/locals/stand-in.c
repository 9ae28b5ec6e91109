#include "guest-agent/locals/stand-in.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/call.h"
#include "guest-agent/locals/locals.h"
#include "proto/path.h"

/* The local folder that an operand names or leads through. */
typedef struct Target {
        char path[PATH_MAX];
        Place place;
        bool named; /* rather than led through */
} Target;

/* The first `length` bytes of the operand, as a path that works in this process. */
static char *operand_path(const Operand *operand, size_t length) {
        if (operand->path[0] == '/')
                return xasprintf("/proc/%d/root%.*s", operand->pid, (int)length, operand->path);
        if (operand->folder == AT_FDCWD)
                return xasprintf("/proc/%d/cwd/%.*s", operand->pid, (int)length, operand->path);
        return xasprintf("/proc/%d/fd/%d/%.*s", operand->pid, operand->folder, (int)length, operand->path);
}

static char *operand_resolve(const Operand *operand, size_t length, const char *name) {
        scoped_free char *given = operand_path(operand, length);
        scoped_fd parent = open(given, O_PATH | O_DIRECTORY | O_CLOEXEC);
        scoped_free char *link = xasprintf("/proc/self/fd/%d", parent);
        char resolved[PATH_MAX] = "";
        return readlink(link, resolved, sizeof(resolved) - 1) > 0 ? path_absolute(resolved, name) : NULL;
}

static Target target_find(const Operand *operand) {
        const LocalSettings *settings = locals_settings();
        Target target = { .place = PLACE_OTHER };
        for (const char *start = operand->path, *next; *start; start = next) {
                scoped_free char *name = must(strndup(start, strcspn(start, "/")));
                next = start + strlen(name) + strspn(start + strlen(name), "/");
                if (!name[0] || streq(name, ".") || streq(name, "..") || !patterns_allow_name(settings->patterns, name))
                        continue;

                scoped_free char *path = operand_resolve(operand, (size_t)(start - operand->path), name);
                if (!path || strlen(path) >= PATH_MAX || !text_is_utf8(path) || local_fit(settings, path) != FIT_EXACT)
                        continue;
                memcpy(target.path, path, strlen(path) + 1);
                target.place = place_at(path);
                target.named = !*next;
                break;
        }
        return target;
}

static int ask_agent(const char *method, const Target *target) {
        Error error;
        json_auto_t *answer = NULL;
        scoped(fclose) FILE *connection = call_send(method, json_pack("{ss}", "path", target->path), &error);
        if (!connection || call_receive(connection, &answer, &error) < 0)
                return -EIO;
        int code = (int)json_get_uint(answer, "code");
        return code == ESRCH ? STAND_ASIDE : -code;
}

/* The host may have made the folder since the last search. */
static int cover_on_the_way(const Target *target) {
        int r = target->place == PLACE_SHARED && !target->named ? ask_agent("local.cover", target) : 0;
        return r < 0 ? r : STAND_ASIDE;
}

int stand_in_mkdir(const Operand *operand) {
        Target target = target_find(operand);
        if (!target.named || target.place == PLACE_OTHER)
                return cover_on_the_way(&target);
        /* It may be one that had to stay when it was removed. */
        if (target.place == PLACE_COVERED)
                return folder_is_empty(target.path) ? 0 : STAND_ASIDE;
        return ask_agent("local.cover", &target);
}

int stand_in_rmdir(const Operand *operand) {
        Target target = target_find(operand);
        if (target.named && target.place == PLACE_COVERED)
                return ask_agent("local.remove", &target);
        return cover_on_the_way(&target);
}

static bool operand_is_folder(const Operand *operand) {
        scoped_free char *path = operand_path(operand, strlen(operand->path));
        struct stat status;
        return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* EXDEV makes mv copy. cargo, which renames an empty folder into place, is content that the folder is there. */
static int refuse_move(const Target *target) {
        int r = target->place == PLACE_COVERED ? 0 : ask_agent("local.cover", target);
        return r == 0 ? -EXDEV : r;
}

int stand_in_rename(const Operand *from, const Operand *to, bool has_flags) {
        Target source = target_find(from), target = target_find(to);
        if (source.named && (source.place == PLACE_COVERED || source.place == PLACE_SHARED))
                return refuse_move(&source);
        if (target.named && target.place != PLACE_OTHER && operand_is_folder(from))
                /* mv gives a flag, and would move into a folder that appeared meanwhile. */
                return has_flags && target.place == PLACE_ABSENT ? -EXDEV : refuse_move(&target);
        int r = cover_on_the_way(&source);
        return r < 0 ? r : cover_on_the_way(&target);
}
