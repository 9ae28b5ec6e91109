#include "guest-agent/kept.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/machine.h"
#include "guest-agent/ring.h"
#include "proto/io.h"
#include "proto/limits.h"

#define FOLDER "sessions"
#define FILE_BYTES_MAX (8 * LIMIT_SESSION_OUTPUT_BYTES)

typedef struct Kept {
        TAILQ_ENTRY(Kept) link;
        char *id;
        int status;               /* -1: from an earlier boot */
        struct evbuffer *unsaved; /* NULL once it is on the disk */
} Kept;

static TAILQ_HEAD(, Kept) all = TAILQ_HEAD_INITIALIZER(all); /* oldest first */
static size_t count;
static int folder_fd = -1;

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

static Kept *kept_find(const char *id) {
        Kept *kept;
        TAILQ_FOREACH(kept, &all, link)
                if (streq(kept->id, id))
                        return kept;
        return NULL;
}

static void kept_remove(Kept *kept) {
        TAILQ_REMOVE(&all, kept, link);
        count--;
        unlinkat(folder_fd, kept->id, 0);
        if (kept->unsaved)
                evbuffer_free(kept->unsaved);
        free(kept->id);
        free(kept);
}

static Kept *kept_append(const char *id, int status) {
        if (count == LIMIT_SESSIONS_KEPT)
                kept_remove(TAILQ_FIRST(&all));
        Kept *kept = xnew(Kept);
        *kept = (Kept){ .id = xstrdup(id), .status = status };
        TAILQ_INSERT_TAIL(&all, kept, link);
        count++;
        return kept;
}

void kept_init(void) {
        mkdirat(machine_state_fd(), FOLDER, 0700);
        folder_fd = openat(machine_state_fd(), FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        /* Ids count up. */
        scoped_free struct dirent **entries = NULL;
        int found = scandirat(folder_fd, ".", &entries, NULL, versionsort);
        for (int i = 0; i < found; i++) {
                if (name_is_valid(entries[i]->d_name))
                        kept_append(entries[i]->d_name, -1);
                free(entries[i]);
        }
}

void kept_clear(void) {
        Kept *kept, *next;
        TAILQ_FOREACH_SAFE(kept, &all, link, next)
                kept_remove(kept);
}

static bool save(const char *id, struct evbuffer *frames) {
        scoped_fd fd = openat(folder_fd, id, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (fd >= 0 && write_all(fd, evbuffer_pullup(frames, -1), evbuffer_get_length(frames)) == 0)
                return true;
        unlinkat(folder_fd, id, 0);
        return false;
}

void kept_add(const char *id, int status, struct evbuffer *frames) {
        Kept *kept = kept_append(id, status);
        if (save(id, frames))
                evbuffer_free(frames);
        else
                kept->unsaved = frames;
}

/* A VM that was killed may have left the file short. */
static bool frames_are_whole(struct evbuffer *frames) {
        scoped(evbuffer_free) struct evbuffer *copy = must(evbuffer_new());
        buffer_copy(frames, copy);
        uint8_t type = 0;
        size_t size;
        while (frame_next(copy, &type, &size) > 0)
                evbuffer_drain(copy, size);
        return type == FRAME_EXIT && evbuffer_get_length(copy) == 0;
}

static int load(const char *id, struct evbuffer *out, Error *error) {
        scoped(evbuffer_free) struct evbuffer *frames = must(evbuffer_new());
        scoped_fd fd = openat(folder_fd, id, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
                return error_system(error, errno, "cannot open the output of session %s", id);

        char data[LIMIT_FRAME_BYTES];
        for (ssize_t n; evbuffer_get_length(frames) < FILE_BYTES_MAX && (n = read(fd, data, sizeof(data))) > 0;)
                evbuffer_add(frames, data, (size_t)n);
        if (!frames_are_whole(frames))
                return error_set(error, EIO, NULL, "the output of session %s was not saved whole", id);
        evbuffer_add_buffer(out, frames);
        return 0;
}

int kept_copy(const char *id, struct evbuffer *out, Error *error) {
        Kept *kept = kept_find(id);
        if (!kept)
                return error_set(error, ENOENT, NULL, "the guest no longer has the output of session %s", id);
        if (!kept->unsaved)
                return load(id, out, error);
        buffer_copy(kept->unsaved, out);
        return 0;
}

bool kept_has(const char *id) {
        return kept_find(id);
}

void kept_list(json_t *sessions) {
        Kept *kept;
        TAILQ_FOREACH(kept, &all, link)
                if (kept->status >= 0)
                        json_array_append_new(sessions, json_pack("{ss si}", "id", kept->id, "status", kept->status));
}
