/* What a file server can see. The root is an empty read-only tmpfs with the folder, the system's programs to start
 * from, and a /proc of the server's own processes. The server then makes the folder its root. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/host/sbx-share/sbx-share.h"
#include "daemon/host/virtiofsd.h"

/* Any folder that every host has. It is covered only in the new namespace. */
#define STAGE "/tmp"

/* A detached copy of a tree with all its mounts. It is private, so that a later mount on the host does not arrive
 * in it without these flags. */
static int copy_tree(int fd, const char *path, bool writable) {
        struct mount_attr flags = {
                .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (writable ? 0 : MOUNT_ATTR_RDONLY),
                .propagation = MS_PRIVATE,
        };
        scoped_fd tree = open_tree(fd, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
        if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &flags, sizeof(flags)) < 0)
                return -errno;
        return fd_move(&tree);
}

static int place_tree(int tree, const char *path) {
        return mkdir(path, 0755) < 0 || move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0 ? -errno : 0;
}

static int place_system_folder(const char *path) {
        char target[PATH_MAX] = "";
        if (readlink(path, target, sizeof(target) - 1) > 0)
                return symlink(target, path + 1) < 0 ? -errno : 0;
        if (errno == ENOENT)
                return 0;
        scoped_fd tree = copy_tree(AT_FDCWD, path, false);
        return tree < 0 ? tree : place_tree(tree, path + 1);
}

static int build_root(int folder) {
        static const char *const system_folders[] = { "/usr", "/lib", "/lib64" };
        const unsigned long inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;

        umask(022);
        if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
            mount("sbx-share", STAGE, "tmpfs", inert, "mode=0755,size=64k") < 0 || chdir(STAGE) < 0)
                return -errno;

        int r = place_tree(folder, "." VIRTIOFSD_FOLDER);
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(system_folders); i++)
                r = place_system_folder(system_folders[i]);
        if (r < 0)
                return r;

        if (mkdir("proc", 0755) < 0 || mount("proc", "proc", "proc", inert, "hidepid=2") < 0 ||
            syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
            mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | inert, NULL) < 0)
                return -errno;
        return 0;
}

int enter_view(int folder_fd, bool writable, Error *error) {
        /* A mount can be copied only from within the namespace that it is in. */
        scoped_fd folder = copy_tree(folder_fd, "", writable);
        if (folder < 0)
                return error_system(error, folder, "cannot make a mount of the folder");
        if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
                return error_system(error, errno, "cannot make the file server's namespaces");

        int r = build_root(folder);
        return r < 0 ? error_system(error, r, "cannot build the file server's root") : 0;
}

int seal_view(Error *error) {
        if (mount(NULL, "/proc", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
                return error_system(error, errno, "cannot make /proc read-only");
        return 0;
}
