/* Each operation is judged by the name that its file has now. One way round that is left: open a file, give it a second
 * name, remove the first, and rename the second into a protected place. So the open files are known here by inode. */
#include "daemon/guard/policy/policy-private.h"

struct OpenFile {
        TAILQ_ENTRY(OpenFile) entry;
        dev_t device;
        ino_t inode;
        bool marked;
};

static bool is_same(const OpenFile *file, const struct stat *status) {
        return file->device == status->st_dev && file->inode == status->st_ino;
}

OpenFile *open_file_new(Policy *policy, const struct stat *status) {
        OpenFile *file = xnew(OpenFile);
        *file = (OpenFile){ .device = status->st_dev, .inode = status->st_ino };
        TAILQ_INSERT_TAIL(&policy->open_files, file, entry);
        return file;
}

void open_file_free(Policy *policy, OpenFile *file) {
        TAILQ_REMOVE(&policy->open_files, file, entry);
        free(file);
}

void open_files_mark(Policy *policy, const struct stat *status) {
        OpenFile *file;
        TAILQ_FOREACH(file, &policy->open_files, entry)
                file->marked = file->marked || is_same(file, status);
}

bool open_file_is_alias(const Policy *policy, const GuardEntry *entry) {
        if (!entry->unlinked || entry->status.st_nlink == 0)
                return false;
        const OpenFile *file;
        TAILQ_FOREACH(file, &policy->open_files, entry)
                if (file->marked && is_same(file, &entry->status))
                        return true;
        return false;
}
