#include "daemon/host/vm-power.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "daemon/host/host-private.h"
#include "daemon/host/hypervisor.h"
#include "proto/io.h"

#define PROC_FILE_BYTES 4096
/* Counted from 1, as in proc(5). */
#define STAT_STATE 3
#define STAT_USER_TIME 14
#define STAT_SYSTEM_TIME 15
#define STAT_START_TIME 22
#define STAT_RESIDENT 24

/* Empty files, so that a full disk has room for them. */
static const char *const mark_names[] = { [VM_PAUSED] = "paused", [VM_FROZEN] = "frozen" };
#define HALTING_MARK "halting"

static int mark_write(const char *path, Error *error) {
        scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        return fd < 0 ? error_system(error, errno, "cannot write %s", path) : 0;
}

int vm_note_halting(const Host *host, const Vm *vm, Error *error) {
        scoped_free char *path = vm_path(host, vm, HALTING_MARK);
        return mark_write(path, error);
}

bool vm_was_halting(const Host *host, const Vm *vm) {
        scoped_free char *path = vm_path(host, vm, HALTING_MARK);
        return access(path, F_OK) == 0;
}

int vm_suspend(Host *host, const Vm *vm, VmMark mark, Error *error) {
        scoped_free char *path = vm_path(host, vm, mark_names[mark]);
        int r = mark_write(path, error);
        if (r < 0)
                return r;
        r = hypervisor_suspend(host, vm, error);
        if (r < 0 && r != -ETIMEDOUT)
                unlink(path);
        return r;
}

int vm_continue(Host *host, const Vm *vm, Error *error) {
        int r = hypervisor_continue(host, vm, error);
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(mark_names); i++) {
                scoped_free char *path = vm_path(host, vm, mark_names[i]);
                unlink(path);
        }
        return r;
}

bool vm_has_mark(const Host *host, const Vm *vm, VmMark mark) {
        scoped_free char *path = vm_path(host, vm, mark_names[mark]);
        return access(path, F_OK) == 0;
}

static char *stat_read(int pidfd) {
        scoped_free char *info_path = xasprintf("/proc/self/fdinfo/%d", pidfd), *info = NULL;
        size_t size;
        if (file_read(info_path, PROC_FILE_BYTES, &info, &size, NULL) < 0)
                return NULL;
        const char *line = strstr(info, "\nPid:");
        if (!line)
                return NULL;
        scoped_free char *path = xasprintf("/proc/%ld/stat", strtol(line + strlen("\nPid:"), NULL, 10));
        char *text = NULL;
        return file_read(path, PROC_FILE_BYTES, &text, &size, NULL) < 0 ? NULL : text;
}

static uint64_t ms_from_ticks(uint64_t ticks) {
        return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

/* The clock by which /proc tells when a process began. */
static uint64_t ms_since_boot(void) {
        struct timespec now;
        clock_gettime(CLOCK_BOOTTIME, &now);
        return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

VmUse vm_use(Host *host, const Vm *vm) {
        scoped_fd pidfd = vm_watch(host, vm);
        scoped_free char *text = pidfd < 0 ? NULL : stat_read(pidfd);
        char *after_name = text ? strrchr(text, ')') : NULL, *rest;
        if (!after_name)
                return (VmUse){ 0 };

        uint64_t fields[STAT_RESIDENT + 1] = { 0 };
        char *word = strtok_r(after_name + 1, " ", &rest);
        for (size_t i = STAT_STATE; word && i < N_ELEMENTS(fields); i++, word = strtok_r(NULL, " ", &rest))
                fields[i] = strtoull(word, NULL, 10);
        return (VmUse){
                .known = true,
                .age_ms = ms_since_boot() - ms_from_ticks(fields[STAT_START_TIME]),
                .cpu_ms = ms_from_ticks(fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME]),
                .memory_bytes = fields[STAT_RESIDENT] * (uint64_t)sysconf(_SC_PAGESIZE),
        };
}

/* "drafts" holds a disk that is being made, whose size counts already. */
static bool is_in_use(const char *name) {
        return streq(name, DISK_FILE_ROOT) || streq(name, DISK_FILE_HOME) || streq(name, DISK_FILE_DRAFT) ||
               streq(name, "drafts") || starts_with(name, "ledger-");
}

uint64_t disks_kept_bytes(const Host *host, const char *id) {
        scoped_free char *folder = disks_path(host, id, "");
        FTS *walk = must(fts_open((char *[]){ folder, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL));
        uint64_t bytes = 0;
        for (FTSENT *entry; (entry = fts_read(walk));)
                if (entry->fts_level == 1 && is_in_use(entry->fts_name))
                        fts_set(walk, entry, FTS_SKIP);
                else if (entry->fts_info == FTS_F)
                        bytes += (uint64_t)entry->fts_statp->st_blocks * 512;
        fts_close(walk);
        return bytes;
}
