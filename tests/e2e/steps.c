/* Preloaded into a test's sbxd by sweep.py. Before each step that has a lasting effect, it names the step on the socket
 * SBX_TEST_STEPS and waits until the test hangs up. While nobody listens there, it does nothing. */
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static struct sockaddr_un test = { .sun_family = AF_UNIX };
static pid_t sbxd;

__attribute__((constructor)) static void begin(void) {
        const char *path = getenv("SBX_TEST_STEPS");
        if (!path || strcmp(program_invocation_short_name, "sbxd") != 0)
                return;
        snprintf(test.sun_path, sizeof(test.sun_path), "%s", path);
        sbxd = getpid();
        unsetenv("LD_PRELOAD"); /* libvirt would pass it on to QEMU */
}

static void step(const char *kind, const char *object, const char *detail) {
        if (getpid() != sbxd)
                return;
        int saved = errno, fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        char text[512];
        snprintf(text, sizeof(text), "%s %s %s", kind, object, detail);
        if (connect(fd, (struct sockaddr *)&test, sizeof(test)) == 0 && send(fd, text, strlen(text), MSG_NOSIGNAL) > 0)
                while (recv(fd, text, 1, 0) < 0 && errno == EINTR)
                        continue;
        close(fd);
        errno = saved;
}

static int exists(const char *path) {
        struct stat status;
        return lstat(path, &status) == 0;
}

static int commits(sqlite3_stmt *statement, const char *sql) {
        if (!sqlite3_get_autocommit(sqlite3_db_handle(statement)))
                return strcmp(sql, "COMMIT") == 0;
        return !sqlite3_stmt_readonly(statement) && strncmp(sql, "BEGIN", strlen("BEGIN")) != 0;
}

int sqlite3_step(sqlite3_stmt *statement) {
        const char *sql = sqlite3_sql(statement); /* NULL for SQLite's own */
        if (sql && commits(statement, sql))
                step("sql", sql, "");
        return REAL(sqlite3_step)(statement);
}

int mkdir(const char *path, mode_t mode) {
        if (!exists(path))
                step("mkdir", path, "");
        return REAL(mkdir)(path, mode);
}

int rename(const char *old, const char *new) {
        if (exists(old))
                step("rename", new, "");
        return REAL(rename)(old, new);
}

int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags) {
        step("rename", new, "");
        return REAL(renameat2)(oldfd, old, newfd, new, flags);
}

int unlink(const char *name) {
        if (exists(name))
                step("remove", name, "");
        return REAL(unlink)(name);
}

int remove(const char *filename) {
        step("remove", filename, "");
        return REAL(remove)(filename);
}

int chown(const char *file, uid_t owner, gid_t group) {
        if (exists(file))
                step("chown", file, "");
        return REAL(chown)(file, owner, group);
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *file_actions,
                const posix_spawnattr_t *attrp, char *const argv[], char *const envp[]) {
        step("spawn", strrchr(path, '/') + 1, argv[1] ? argv[1] : "");
        return REAL(posix_spawn)(pid, path, file_actions, attrp, argv, envp);
}

pid_t fork(void) {
        step("fork", "", "");
        return REAL(fork)();
}

int pidfd_send_signal(int pidfd, int sig, siginfo_t *info, unsigned flags) {
        step("signal", "", "");
        return REAL(pidfd_send_signal)(pidfd, sig, info, flags);
}

/* The embedded libvirt writes its commands to QEMU with this. */
ssize_t write(int fd, const void *buf, size_t n) {
        static const char start[] = "{\"execute\":\"";
        char command[64] = "";
        if (n > strlen(start) && memcmp(buf, start, strlen(start)) == 0) {
                snprintf(command, sizeof(command), "%.*s", (int)(n - strlen(start)), (const char *)buf + strlen(start));
                command[strcspn(command, "\"")] = '\0';
        }
        if (command[0] && !strstr(command, "query") && !strstr(command, "qom-") && !strstr(command, "qmp_"))
                step("qemu", command, "");
        return REAL(write)(fd, buf, n);
}
