/* The archive has GNU's format, whose names are bytes and have any length. */
#include "client/copy/sender.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "client/copy/progress.h"
#include "client/lazy/libarchive.h"
#include "proto/limits.h"

struct Sender {
        GuestScript *script;
        struct archive *archive;
        Error failure; /* of the script */
        uint64_t done;
        Progress progress;
        bool abandoned;
};

DEFINE_SCOPED(struct archive_entry, archive_entry_free);

static la_ssize_t pass_on(struct archive *archive, void *userdata, const void *data, size_t size) {
        Sender *sender = userdata;
        if (sender->abandoned || sender->failure.code ||
            guest_script_write(sender->script, data, size, &sender->failure) < 0)
                return -1;
        return (la_ssize_t)size;
}

Sender *sender_new(GuestScript *script, uint64_t total) {
        Sender *sender = xnew(Sender);
        *sender = (Sender){ .script = script,
                            .archive = must(archive_write_new()),
                            .progress = progress_begin("Sent", total) };
        archive_write_set_format_gnutar(sender->archive);
        archive_write_set_bytes_per_block(sender->archive, LIMIT_FRAME_BYTES);
        archive_write_set_bytes_in_last_block(sender->archive, 1);
        archive_write_open(sender->archive, sender, NULL, pass_on, NULL);
        return sender;
}

void sender_free(Sender *sender) {
        progress_end(&sender->progress);
        /* Otherwise half an archive would get the end of a whole one. */
        sender->abandoned = true;
        archive_write_free(sender->archive);
        free(sender);
}

static int failed(const Sender *sender, Error *error) {
        const char *words = archive_error_string(sender->archive);
        return sender->failure.code ? error_copy(error, &sender->failure)
                                    : error_set(error, EIO, NULL, "%s", words ? words : "cannot write the archive");
}

static int put_header(Sender *sender, const char *name, const struct stat *status, const char *target, Error *error) {
        scoped(archive_entry_free) struct archive_entry *entry = must(archive_entry_new());
        archive_entry_copy_pathname(entry, name);
        archive_entry_set_mode(entry, status->st_mode & (S_IFMT | 0777));
        archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);
        archive_entry_set_mtime(entry, MAX(status->st_mtime, 0), 0);
        if (target)
                archive_entry_copy_symlink(entry, target);
        return archive_write_header(sender->archive, entry) < ARCHIVE_WARN ? failed(sender, error) : 0;
}

static int put_data(Sender *sender, const void *data, size_t size, Error *error) {
        if (size > 0 && archive_write_data(sender->archive, data, size) < 0)
                return failed(sender, error);
        sender->done += size;
        progress_show(&sender->progress, sender->done);
        return 0;
}

int sender_add_data(Sender *sender, const char *name, const void *data, size_t size, Error *error) {
        struct stat status = { .st_mode = S_IFREG | 0644, .st_size = (off_t)size };
        status.st_mtime = time(NULL);
        int r = put_header(sender, name, &status, NULL, error);
        return r < 0 ? r : put_data(sender, data, size, error);
}

int sender_add_fd(Sender *sender, const char *name, int fd, Error *error) {
        struct stat status;
        if (fstat(fd, &status) < 0)
                return error_system(error, errno, "cannot look at it");
        if (!S_ISREG(status.st_mode))
                return error_set(error, EAGAIN, "Try again.", "it was replaced while it was read");

        char buffer[LIMIT_FRAME_BYTES];
        int r = put_header(sender, name, &status, NULL, error);
        for (off_t done = 0; r == 0 && done < status.st_size;) {
                ssize_t n = pread(fd, buffer, (size_t)MIN((off_t)sizeof(buffer), status.st_size - done), done);
                if (n < 0)
                        return error_system(error, errno, "cannot read it");
                if (n == 0)
                        return error_set(error, EAGAIN, "Try again.", "it shrank while it was read");
                r = put_data(sender, buffer, (size_t)n, error);
                done += n;
        }
        return r;
}

int sender_add_entry(Sender *sender, const char *name, const WalkEntry *entry, Error *error) {
        if (S_ISDIR(entry->status.st_mode))
                return put_header(sender, name, &entry->status, NULL, error);
        if (S_ISLNK(entry->status.st_mode)) {
                char target[LIMIT_PATH_BYTES + 1] = "";
                if (readlinkat(entry->parent, entry->name, target, LIMIT_PATH_BYTES) < 0)
                        return error_system(error, errno, "cannot read %s", entry->path);
                return put_header(sender, name, &entry->status, target, error);
        }

        scoped_fd fd = openat(entry->parent, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd < 0)
                return errno == ENOENT ? 0 : error_system(error, errno, "cannot open %s", entry->path);
        int r = sender_add_fd(sender, name, fd, error);
        return r < 0 && !sender->failure.code ? error_prefix(error, "%s", entry->path) : r;
}

int sender_finish(Sender *sender, Error *error) {
        if (archive_write_close(sender->archive) != ARCHIVE_OK)
                return failed(sender, error);
        int r = guest_script_finish(sender->script, NULL, error);
        progress_end(&sender->progress);
        return r;
}
