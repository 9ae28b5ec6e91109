/* Out of a guest, which sends a line with the size and then a tar archive. Nothing gets its name before the guest has
 * ended well. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "client/copy/progress.h"
#include "client/cp/place.h"
#include "client/cp/sift.h"
#include "proto/units.h"

#define SIZE_LINE_BYTES 24
#define PADDING_BYTES (128 * KIB) /* tar fills its last record */

typedef struct Download {
        Transfer *transfer;
        GuestScript *script;
        struct evbuffer *untrusted;
        size_t lent;       /* at the front of that buffer, and with the reader */
        uint64_t received; /* with headers, so that no kind of entry is free */
        Progress progress;
} Download;

static void download_clear(Download *download) {
        progress_end(&download->progress);
        if (download->script)
                guest_script_free(download->script);
        evbuffer_free(download->untrusted);
}

static int refuse_size(const Transfer *transfer, Error *error) {
        return error_set(error, E2BIG, "--max-size allows more.", "it is larger than %s",
                         size_format(transfer->max_bytes).text);
}

static ssize_t read_more(void *userdata, const void **data, Error *error) {
        Download *download = userdata;
        evbuffer_drain(download->untrusted, download->lent);
        download->lent = 0;
        int r = evbuffer_get_length(download->untrusted)
                        ? 1
                        : guest_script_read(download->script, download->untrusted, error);
        if (r <= 0)
                return r;

        download->lent = evbuffer_get_length(download->untrusted);
        download->received += download->lent;
        if (download->received - MIN(download->received, PADDING_BYTES) > download->transfer->max_bytes)
                return refuse_size(download->transfer, error);
        progress_show(&download->progress, download->transfer->bytes);
        *data = evbuffer_pullup(download->untrusted, -1);
        return (ssize_t)download->lent;
}

/* The size is the guest's word, so it serves only to show progress and to give up early. */
static int read_size(Download *download, Error *error) {
        scoped_free char *line = NULL;
        while (!(line = evbuffer_readln(download->untrusted, NULL, EVBUFFER_EOL_LF))) {
                int r = evbuffer_get_length(download->untrusted) > SIZE_LINE_BYTES
                                ? 0
                                : guest_script_read(download->script, download->untrusted, error);
                if (r <= 0)
                        return r < 0 ? r : error_set(error, EBADMSG, NULL, "the guest did not say how much it sends");
        }
        download->progress = progress_begin("Received", strtoull(line, NULL, 10));
        return download->progress.total > download->transfer->max_bytes ? refuse_size(download->transfer, error) : 0;
}

static int read_end(Download *download, Error *error) {
        const void *ignored;
        ssize_t n;
        for (size_t extra = 0; (n = read_more(download, &ignored, error)) > 0;)
                if ((extra += (size_t)n) > PADDING_BYTES)
                        return error_set(error, EBADMSG, NULL, "the guest went on after the end of its archive");
        return (int)n;
}

static int receive(Unpack *unpack, Error *error) {
        Transfer *transfer = unpack->transfer;
        __attribute__((cleanup(download_clear))) Download download = { transfer, .untrusted = must(evbuffer_new()) };
        const char *arguments[] = { transfer->as_root ? "root" : "user", "send", transfer->source, NULL };
        int r = transfer_start(transfer, arguments, &download.script, error);
        if (r == 0)
                r = read_size(&download, error);

        Unpack reading = *unpack;
        reading.read = read_more;
        reading.userdata = &download;
        if (r == 0)
                r = unpack_run(&reading, error);
        if (r == 0)
                return read_end(&download, error);

        /* An archive that is empty or cut short mostly has a cause, which the guest names as it ends. */
        Error cause;
        if (r == -EBADMSG && read_end(&download, &cause) == -EIO)
                return error_copy(error, &cause);
        return r;
}

/* Ctrl-C waits, so that no folder is left half changed. */
static int commit_undisturbed(Landing *landing, Error *error) {
        sigset_t blocked, before;
        sigfillset(&blocked);
        sigprocmask(SIG_BLOCK, &blocked, &before);
        int r = landing_commit(landing, error);
        sigprocmask(SIG_SETMASK, &before, NULL);
        return r;
}

/* 0 if nothing is there. */
static mode_t mode_of(const Place *place, const char *name) {
        struct stat status;
        return fstatat(place->folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_mode : 0;
}

int download(Transfer *transfer, Error *error) {
        scoped(place_free) Place *place = NULL;
        int r = place_find(transfer->link, transfer->target, &place, error);
        if (r < 0)
                return r;
        scoped_free char *name = place->name ? xstrdup(place->name) : transfer_name(transfer);
        scoped_free char *no_folder = xasprintf("%s is not a folder", transfer->target);
        mode_t present = mode_of(place, name[0] ? name : ".");
        if (place->name && transfer_needs_folder(transfer, true))
                return error_set(error, ENOTDIR, NULL, "%s", no_folder);
        /* A rename would replace a device such as /dev/null, and not write to it. */
        if (place->name && present && !S_ISREG(present))
                return error_set(error, EINVAL, "For a stream, use `sbxctl exec`.", "%s is neither a file nor a folder",
                                 transfer->target);

        scoped(landing_free) Landing *landing = NULL;
        r = landing_open_at(place->folder, ".", place->folder_path, &landing, error);
        if (r < 0)
                return r;
        Unpack unpack = { transfer, landing, name, .review = sift_review(transfer, place->folder_path, !present) };
        if (S_ISDIR(present))
                unpack.file_fault = "it is a file, and would replace a folder";
        else if (place->name && transfer_needs_folder(transfer, false))
                unpack.file_fault = no_folder;
        r = receive(&unpack, error);
        if (r < 0)
                return r;
        sift(&unpack);
        return commit_undisturbed(landing, error);
}
