/* sbx-log UID: becomes that user, and keeps the last of standard input in the file that is standard output. It is a
 * process of its own because a console and a gate go on writing while sbxd is away. */
#include <grp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "daemon/host/bounded-log.h"

int main(int argc, char **argv) {
        uid_t uid = argc == 2 ? (uid_t)strtoul(argv[1], NULL, 10) : 0;
        if (uid == 0 || uid == (uid_t)-1) {
                fputs("sbx-log is started by sbxd.\n", stderr);
                return 2;
        }
        if (setgroups(0, NULL) < 0 || setresgid(uid, uid, uid) < 0 || setresuid(uid, uid, uid) < 0 ||
            prctl(PR_SET_DUMPABLE, 0) < 0) {
                perror("sbx-log: cannot give up root");
                return 1;
        }
        bounded_log_copy(STDIN_FILENO, STDOUT_FILENO);
        return 0;
}
