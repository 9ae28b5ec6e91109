/* Into a guest. A folder is walked once to measure it and once to send it. guest.sh says what the archive holds. */
#include <fcntl.h>

#include "client/copy/sender.h"
#include "client/cp/place.h"
#include "client/cp/transfer.h"

#define ITEM "item"

typedef struct Upload {
        Transfer *transfer;
        Sender *sender;
} Upload;

static int measure(const WalkEntry *entry, void *userdata, Error *error) {
        Transfer *transfer = userdata;
        mode_t mode = entry->status.st_mode;
        transfer->files += S_ISREG(mode) || S_ISLNK(mode);
        transfer->bytes += S_ISREG(mode) ? (uint64_t)entry->status.st_size : 0;
        return 0;
}

static int add(Upload *upload, const char *name, WalkEntry entry, Error *error) {
        /* The guest has to move a folder, and to clear it away after a failure. */
        if (S_ISDIR(entry.status.st_mode))
                entry.status.st_mode |= S_IRWXU;
        return sender_add_entry(upload->sender, name, &entry, error);
}

static int add_below(const WalkEntry *entry, void *userdata, Error *error) {
        Upload *upload = userdata;
        mode_t mode = entry->status.st_mode;
        if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) {
                transfer_leave_out(upload->transfer, entry->path, "not a file, folder or symlink");
                return 0;
        }
        scoped_free char *name = xasprintf(ITEM "/%s", entry->path);
        return add(upload, name, *entry, error);
}

static int stream(Transfer *transfer, const WalkEntry *top, Error *error) {
        bool is_folder = S_ISDIR(top->status.st_mode);
        scoped_free char *name = transfer_name(transfer);
        const char *arguments[] = { transfer->as_root ? "root" : "user",
                                    "receive",
                                    transfer->target,
                                    name,
                                    transfer_needs_folder(transfer, is_folder) ? "1" : "0",
                                    NULL };
        scoped(guest_script_free) GuestScript *script = NULL;
        guest_script_end_earlier(transfer->link, transfer->sandbox, arguments);
        int r = transfer_start(transfer, arguments, &script, error);
        if (r < 0)
                return r;

        scoped(sender_free) Sender *sender = sender_new(script, transfer->bytes);
        Upload upload = { transfer, sender };
        r = add(&upload, ITEM, *top, error);
        if (r == 0 && is_folder)
                r = walk_at(top->parent, ".", add_below, &upload, error);
        if (r == 0)
                r = sender_add_data(sender, "complete", "", 0, error);
        return r < 0 ? r : sender_finish(sender, error);
}

int upload(Transfer *transfer, Error *error) {
        scoped(place_free) Place *place = NULL;
        int r = place_find(transfer->link, transfer->source, &place, error);
        if (r < 0)
                return r;

        WalkEntry top = { place->folder, place->name ? place->name : ".", transfer->source };
        if (fstatat(top.parent, top.name, &top.status, AT_SYMLINK_NOFOLLOW) < 0)
                return error_system(error, errno, "%s", transfer->source);
        if (place->name && !S_ISREG(top.status.st_mode))
                return error_set(error, EINVAL, "For a stream, use `sbxctl exec`.",
                                 "it is neither a file nor a folder");

        r = place->name ? measure(&top, transfer, error) : walk_at(place->folder, ".", measure, transfer, error);
        return r < 0 ? r : stream(transfer, &top, error);
}
