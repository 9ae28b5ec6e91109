#include "client/cp/unpack.h"

#include <string.h>
#include <unistd.h>

#include "client/lazy/libarchive.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/units.h"

typedef struct Reader {
        const Unpack *unpack;
        struct archive *archive;
        size_t name_bytes; /* the landing keeps them all in memory */
        Error failure;     /* of the source of the bytes */
} Reader;

DEFINE_SCOPED(struct archive, archive_read_free);

static la_ssize_t on_read(struct archive *archive, void *userdata, const void **data) {
        Reader *reader = userdata;
        ssize_t n = reader->failure.code ? -1 : reader->unpack->read(reader->unpack->userdata, data, &reader->failure);
        return MAX(n, -1);
}

static int refuse(const char *why, Error *error) {
        return error_set(error, EBADMSG, NULL, "the guest sent a bad archive: %s", why ? why : "it ends too early");
}

static int failed(const Reader *reader, Error *error) {
        return reader->failure.code ? error_copy(error, &reader->failure)
                                    : refuse(archive_error_string(reader->archive), error);
}

/* No holes, so that a file is no larger than what was sent for it. */
static int take_content(Reader *reader, int fd, const char *path, int64_t size, Error *error) {
        for (int64_t done = 0; done < size;) {
                const void *data;
                size_t count;
                la_int64_t offset;
                if (archive_read_data_block(reader->archive, &data, &count, &offset) != ARCHIVE_OK)
                        return failed(reader, error);
                if (offset != done)
                        return refuse("a file has holes", error);
                int r = write_all(fd, data, count);
                if (r < 0)
                        return error_system(error, r, "cannot write %s", path);
                done += (int64_t)count;
                reader->unpack->transfer->bytes += count;
        }
        return 0;
}

static int take_file(Reader *reader, struct archive_entry *entry, const char *path, Error *error) {
        if (archive_entry_sparse_count(entry) > 0)
                return refuse("a file has holes", error);
        scoped_fd fd = landing_add_file(reader->unpack->landing, path, archive_entry_perm(entry), error);
        int r = fd < 0 ? fd : take_content(reader, fd, path, archive_entry_size(entry), error);
        if (r < 0)
                return r;

        futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, { .tv_sec = archive_entry_mtime(entry) } });
        reader->unpack->transfer->files++;
        return close(fd_move(&fd)) < 0 ? error_system(error, errno, "cannot write %s", path) : 0;
}

/* The landing follows no symlink, but the user's next program would. */
static int take_symlink(const Unpack *unpack, const char *target, const char *below, const char *path, Error *error) {
        if (!target || !target[0])
                return refuse("a symlink has no target", error);
        if (!unpack->transfer->all_links &&
            (symlink_strays(below, target) || review_links_to_hidden(&unpack->review, path, target))) {
                transfer_leave_out(unpack->transfer, path,
                                   "a symlink that may lead out, or to a hidden file; --all-links keeps it");
                return 0;
        }
        unpack->transfer->files++;
        return landing_add_symlink(unpack->landing, path, target, error);
}

static int take_below(Reader *reader, struct archive_entry *entry, Error *error) {
        const Unpack *unpack = reader->unpack;
        const char *untrusted = archive_entry_pathname(entry);
        if (!untrusted || !starts_with(untrusted, "./"))
                return error_set(error, EINVAL, NULL, "the path '%.200s' does not stay below its folder",
                                 untrusted ? untrusted : "");

        mode_t type = archive_entry_filetype(entry);
        scoped_free char *below = xstrdup(untrusted + 2);
        if (type == AE_IFDIR && ends_with(below, "/"))
                below[strlen(below) - 1] = '\0';
        scoped_free char *path = xasprintf("%s%s%s", unpack->name, unpack->name[0] ? "/" : "", below);

        reader->name_bytes += strlen(path);
        if (reader->name_bytes > LIMIT_CP_NAME_BYTES)
                return error_set(error, E2BIG, "Copy it in parts.", "its paths are over %s in all",
                                 size_format(LIMIT_CP_NAME_BYTES).text);

        if (type == AE_IFREG)
                return take_file(reader, entry, path, error);
        if (type == AE_IFDIR)
                return landing_add_folder(unpack->landing, path, archive_entry_perm(entry), error);
        if (type == AE_IFLNK)
                return take_symlink(unpack, archive_entry_symlink(entry), below, path, error);
        transfer_leave_out(unpack->transfer, path, "not a file, folder or symlink");
        return 0;
}

static int take_top(Reader *reader, struct archive_entry *entry, Error *error) {
        const Unpack *unpack = reader->unpack;
        if (archive_entry_filetype(entry) == AE_IFDIR)
                return unpack->name[0]
                               ? landing_add_folder(unpack->landing, unpack->name, archive_entry_perm(entry), error)
                               : 0;
        if (archive_entry_filetype(entry) != AE_IFREG)
                return refuse("it begins with neither a file nor a folder", error);
        if (unpack->file_fault)
                return error_set(error, ENOTDIR, NULL, "%s", unpack->file_fault);
        return take_file(reader, entry, unpack->name, error);
}

int unpack_run(const Unpack *unpack, Error *error) {
        /* Only tar, and no filter: nothing is decompressed, and no other parser sees these bytes. */
        scoped(archive_read_free) struct archive *archive = must(archive_read_new());
        Reader reader = { unpack, archive };
        archive_read_support_format_tar(archive);
        archive_read_set_format_option(archive, "tar", "mac-ext", NULL);
        if (archive_read_open(archive, &reader, NULL, on_read, NULL) != ARCHIVE_OK)
                return failed(&reader, error);

        bool is_folder = false;
        for (size_t count = 0; count < LIMIT_COPY_ENTRIES; count++) {
                struct archive_entry *entry;
                int r = archive_read_next_header(archive, &entry);
                if (r != ARCHIVE_OK)
                        return r == ARCHIVE_EOF && count > 0 && !reader.failure.code ? 0 : failed(&reader, error);
                if (archive_entry_hardlink(entry))
                        return refuse("it has a hard link", error);

                if (count == 0)
                        is_folder = archive_entry_filetype(entry) == AE_IFDIR;
                r = count == 0  ? take_top(&reader, entry, error)
                    : is_folder ? take_below(&reader, entry, error)
                                : refuse("more follows the one file", error);
                if (r < 0)
                        return r;
        }
        return error_set(error, E2BIG, NULL, "there are more than %d files", LIMIT_COPY_ENTRIES);
}
