#include "guest-agent/account.h"

#include <fcntl.h>
#include <ftw.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "proto/guest.h"
#include "proto/io.h"
#include "proto/log.h"

#define SKELETON "/etc/skel"
#define FILE_BYTES_MAX (16 * MIB)

/* A line that a file must have. One that starts with `enough` is left as the user has changed it. */
typedef struct Entry {
        const char *path;
        mode_t mode; /* of a new file */
        const char *key, *enough, *line;
        bool first;
} Entry;

DEFINE_SCOPED(FILE, fclose);

static const char *line_next(const char *line) {
        const char *end = strchrnul(line, '\n');
        return *end ? end + 1 : end;
}

bool lines_contain(const char *text, const char *prefix) {
        for (; *text; text = line_next(text))
                if (starts_with(text, prefix))
                        return true;
        return false;
}

char *lines_replace(const char *text, const char *key, const char *line, bool first) {
        scoped_free char *others = xcalloc(strlen(text) + 2, 1);
        char *end = others;
        for (; *text; text = line_next(text))
                if (!starts_with(text, key)) {
                        end = mempcpy(end, text, strcspn(text, "\n"));
                        *end++ = '\n';
                }
        return xasprintf("%s%s", first ? line : others, first ? others : line);
}

static int entry_install(const Entry *entry, Error *error) {
        scoped_free char *old = NULL;
        int r = file_read(entry->path, FILE_BYTES_MAX, &old, NULL, error);
        if (r < 0 && r != -ENOENT)
                return r;
        if (old && lines_contain(old, entry->enough))
                return 0;

        struct stat status = { .st_mode = entry->mode };
        stat(entry->path, &status);
        scoped_free char *text = lines_replace(old ? old : "", entry->key, entry->line, entry->first);
        r = file_replace(entry->path, text, strlen(text), status.st_mode & ALLPERMS, error);
        if (r == 0 && chown(entry->path, status.st_uid, status.st_gid) < 0)
                return error_system(error, errno, "cannot keep the owner of %s", entry->path);
        return r;
}

void account_install(const char *hostname, uid_t uid, gid_t gid) {
        scoped_free char *user_ids = xasprintf(GUEST_USER ":x:%u:%u:", uid, gid);
        scoped_free char *user = xasprintf("%s:" GUEST_HOME ":/bin/bash\n", user_ids);
        scoped_free char *group_id = xasprintf(GUEST_USER ":x:%u:", gid);
        scoped_free char *group = xasprintf("%s\n", group_id);
        scoped_free char *name = xasprintf("%s\n", hostname);
        scoped_free char *host = xasprintf("127.0.1.1\t%s", name);

        /* Where an id is also one of the image's, the first line gives its name. Only root keeps its own. */
        const Entry entries[] = {
                { "/etc/passwd", 0644, GUEST_USER ":", user_ids, user, uid != 0 },
                { "/etc/group", 0644, GUEST_USER ":", group_id, group, gid != 0 },
                { "/etc/shadow", 0600, GUEST_USER ":", GUEST_USER ":", GUEST_USER ":*:::::::\n" },
                { "/etc/sudoers.d/sbx", 0440, "", GUEST_USER " ", GUEST_USER " ALL=(ALL:ALL) NOPASSWD: ALL\n" },
                { "/etc/hostname", 0644, "", name, name },
                { "/etc/hosts", 0644, "127.0.1.1\t", host, host },
        };
        /* A file that the user has damaged must not lock them out: sessions run by number, and can repair it. */
        Error error;
        for (size_t i = 0; i < N_ELEMENTS(entries); i++)
                if (entry_install(&entries[i], &error) < 0)
                        log_warning("%s", error.message);

        /* Login shells and sudo set a PATH of their own. */
        if (symlink(AGENT_PROGRAM, "/usr/local/bin/sbx-agent") < 0 && errno != EEXIST)
                log_warning("cannot link /usr/local/bin/sbx-agent: %s", strerror(errno));
}

static int copy_skeleton_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
        scoped_free char *target = xasprintf(GUEST_HOME "%s", path + strlen(SKELETON));
        scoped_free char *data = NULL;
        size_t size;
        if (type == FTW_D)
                mkdir(target, status->st_mode & ACCESSPERMS);
        else if (type == FTW_F && access(target, F_OK) < 0 && file_read(path, FILE_BYTES_MAX, &data, &size, NULL) == 0)
                file_replace(target, data, size, status->st_mode & ACCESSPERMS, NULL);
        return 0;
}

int account_prepare_home(uid_t uid, gid_t gid, Error *error) {
        /* Only a disk that has never been prepared has this folder and belongs to root. */
        struct stat status;
        if (stat(GUEST_HOME, &status) < 0)
                return error_system(error, errno, "cannot read " GUEST_HOME);
        bool fresh = status.st_uid == 0 && rmdir(GUEST_HOME "/lost+found") == 0;

        if ((status.st_uid != uid || status.st_gid != gid) && chown(GUEST_HOME, uid, gid) < 0)
                return error_system(error, errno, "cannot give " GUEST_HOME " to its user");
        if (!fresh)
                return 0;

        if (setegid(gid) < 0 || seteuid(uid) < 0)
                return error_system(error, errno, "cannot act as the user");
        nftw(SKELETON, copy_skeleton_entry, 16, 0);
        if (seteuid(0) < 0 || setegid(0) < 0)
                return error_system(error, errno, "cannot act as root again");
        return 0;
}

char *account_shell(const char *name) {
        scoped(fclose) FILE *file = fopen("/etc/passwd", "re");
        for (struct passwd *user; file && (user = fgetpwent(file));)
                if (streq(user->pw_name, name) && access(user->pw_shell, X_OK) == 0)
                        return xstrdup(user->pw_shell);
        return xstrdup("/bin/sh");
}

size_t account_groups(const char *name, gid_t gid, gid_t *groups, size_t max) {
        scoped(fclose) FILE *file = fopen("/etc/group", "re");
        size_t count = 0;
        groups[count++] = gid;
        for (struct group *group; file && count < max && (group = fgetgrent(file));)
                for (char **member = group->gr_mem; *member && count < max; member++)
                        if (streq(*member, name))
                                groups[count++] = group->gr_gid;
        return count;
}
