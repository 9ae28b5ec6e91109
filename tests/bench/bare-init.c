/* The initramfs of start.py's bare QEMU. The disk's driver is a module, so the kernel cannot mount it alone. This loads
 * the modules in /modules, mounts the disk, and makes way for a program from it. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
        glob_t modules = { 0 };
        glob("/modules/*", 0, NULL, &modules);
        for (size_t i = 0; i < modules.gl_pathc; i++)
                if (syscall(SYS_finit_module, open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC), "", 0) < 0 &&
                    errno != ENODEV)
                        err(1, "cannot load %s", modules.gl_pathv[i]);

        if (mount("devtmpfs", "/dev", "devtmpfs", 0, NULL) < 0 ||
            mount("/dev/vda", "/root", "ext4", 0, "noinit_itable") < 0 || chroot("/root") < 0)
                err(1, "cannot mount the disk");
        execl("/bin/echo", "echo", "first process", NULL);
        err(1, "cannot run echo");
}
