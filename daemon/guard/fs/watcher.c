/* Notices what the host saves in the folders that the guest knows, and has sbxd pass the paths on to the guest's agent,
 * which touches them as proto/guard.h says. The guard's own changes queue the same events. They are queued by the time
 * the system call returns, so reading the queue right then tells them apart. */
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"
#include "daemon/guard/link/link.h"
#include "proto/log.h"
#include "proto/text.h"

#define EVENTS (IN_MODIFY | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK)
#define GATHER_MS 100 /* a save is several events */
#define QUEUE_BYTES (16 * KIB)
#define EVENT_BYTES_MAX (sizeof(struct inotify_event) + 256)
#define MESSAGE_PATH_BYTES (64 * KIB)

struct Watcher {
        int fd;
        Table folders;
        json_t *saved; /* paths, in the order of their first event, and whether the guest knew each */
        struct event *timer;
        bool warned;
};

static Node *watched_folder(const Watcher *watcher, int watch) {
        for (Slot *slot = table_chain(&watcher->folders, (uint32_t)watch); slot; slot = slot->next)
                if (slot->hash == (uint32_t)watch)
                        return (Node *)((char *)slot - offsetof(Node, watch_slot));
        return NULL;
}

static void forget_watch(Watcher *watcher, Node *folder) {
        table_remove(&watcher->folders, &folder->watch_slot);
        folder->watch = 0;
}

void watcher_add(Fs *fs, Node *folder, const GuardEntry *entry) {
        Watcher *watcher = fs->watcher;
        if (!watcher || folder->watch)
                return;
        char path[PATH_SIZE];
        snprintf(path, sizeof(path), "%s/%s", fd_path(entry->parent).text, entry->name);
        errno = ENOSPC;
        int watch = watcher->folders.count < LIMIT_GUARD_WATCHES ? inotify_add_watch(watcher->fd, path, EVENTS) : -1;
        if (watch > 0 && !watched_folder(watcher, watch)) {
                folder->watch = watch;
                table_add(&watcher->folders, &folder->watch_slot, (uint32_t)watch);
        } else if (watch < 0 && errno == ENOSPC && !watcher->warned) {
                watcher->warned = true;
                log_warning("too many folders to watch: a save in some of them will wake nothing in the guest");
        }
}

void watcher_remove(Fs *fs, Node *folder) {
        if (!folder->watch)
                return;
        inotify_rm_watch(fs->watcher->fd, folder->watch);
        forget_watch(fs->watcher, folder);
}

size_t watcher_count(const Fs *fs) {
        return fs->watcher ? fs->watcher->folders.count : 0;
}

static void gather(Watcher *watcher) {
        struct timeval delay = timeval_from_ms(GATHER_MS);
        if (json_object_size(watcher->saved) > 0 && !evtimer_pending(watcher->timer, NULL))
                evtimer_add(watcher->timer, &delay);
}

static void note_event(Fs *fs, const struct inotify_event *event, const GuardOp *own) {
        Watcher *watcher = fs->watcher;
        Node *folder = watched_folder(watcher, event->wd);
        if (folder && event->mask & IN_IGNORED)
                forget_watch(watcher, folder);

        char path[PATH_SIZE];
        if (!folder || !event->len || nodes_path(&fs->nodes, folder, event->name, path) < 0)
                return;
        if (own && (streq(path, own->entry.path) || streq(path, own->target.path)))
                return;
        if (fs->guard->only && !streq(path, fs->guard->only))
                return;
        if (text_is_utf8(path) && json_object_size(watcher->saved) < LIMIT_GUARD_WAKE_BACKLOG)
                json_object_set_new(watcher->saved, path,
                                    json_boolean(nodes_find_name(&fs->nodes, folder, event->name)));
        gather(watcher);
}

static void read_events(Fs *fs, const GuardOp *own) {
        _Alignas(struct inotify_event) char queue[QUEUE_BYTES];
        ssize_t size;
        do {
                size = read(fs->watcher->fd, queue, sizeof(queue));
                for (ssize_t at = 0; at < size;) {
                        const struct inotify_event *event = (const struct inotify_event *)(queue + at);
                        note_event(fs, event, own);
                        at += (ssize_t)(sizeof(*event) + event->len);
                }
        } while (own && size > (ssize_t)(sizeof(queue) - EVENT_BYTES_MAX));
}

void watcher_discount(Fs *fs, const GuardOp *own) {
        if (fs->watcher)
                read_events(fs, own);
}

static void on_events(evutil_socket_t fd, short what, void *userdata) {
        read_events(userdata, NULL);
}

/* Adds what the guest may be told of a saved path. A name that is gone can no longer be judged, so unless the guest
 * knew it, it is told only of the folder. Returns the bytes added. */
static size_t add_telling(Guard *guard, const char *path, bool known, json_t *told) {
        Place place = { .fd = -1 };
        GuardEntry entry;
        int r = place_path(guard, path, &place, &entry);
        if (r == 0 && !entry.exists && !known) {
                const char *slash = strrchr(path, '/');
                scoped_free char *folder = must(strndup(path, slash ? (size_t)(slash - path) : 0));
                r = place_path(guard, folder, &place, &entry);
        }
        fd_close(&place.fd);
        if (r < 0 || entry.hidden)
                return 0;
        json_object_set_new(told, place.path, json_true());
        return strlen(place.path);
}

static void on_gathered(evutil_socket_t fd, short what, void *userdata) {
        Fs *fs = userdata;
        json_auto_t *told = must(json_object());
        size_t bytes = 0;
        const char *path;
        json_t *value;
        void *next;
        json_object_foreach_safe(fs->watcher->saved, next, path, value) {
                if (json_object_size(told) == LIMIT_GUARD_WAKE_PATHS || bytes > MESSAGE_PATH_BYTES)
                        break;
                bytes += add_telling(fs->guard, path, json_is_true(value), told);
                json_object_del(fs->watcher->saved, path);
        }

        json_auto_t *paths = must(json_array());
        json_object_foreach(told, path, value)
                json_array_append_new(paths, json_string(path));
        if (json_array_size(paths) > 0)
                link_notify(fs->guard->link, "file.wake", json_pack("{sO}", "paths", paths));
        gather(fs->watcher);
}

/* On a read-only mount the guest's kernel refuses the touches, so there is nothing to watch for. */
void watcher_start(Fs *fs) {
        Guard *guard = fs->guard;
        if (!guard->writable)
                return;
        int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        if (fd < 0) {
                log_warning("a save on the host will wake nothing in the guest: inotify: %s", strerror(errno));
                return;
        }
        fs->watcher = xnew(Watcher);
        *fs->watcher = (Watcher){ .fd = fd,
                                  .saved = must(json_object()),
                                  .timer = must(evtimer_new(guard->base, on_gathered, fs)) };
        event_add(must(event_new(guard->base, fd, EV_READ | EV_PERSIST, on_events, fs)), NULL);
        watcher_add(fs, fs->nodes.root, &(GuardEntry){ .parent = guard->root, .name = "." });
}
