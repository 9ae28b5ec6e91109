/* A process of its own does the walking: it can become the owner entirely, and can be killed when a mount hangs. */
#include "daemon/host/folder.h"

#include <signal.h>
#include <sys/socket.h>

#include "daemon/host/host-private.h"
#include "daemon/host/order.h"
#include "daemon/host/process.h"
#include "proto/text.h"

#define RESOLVE_TIMEOUT_MS (20 * 1000)

void folder_free(Folder *folder) {
        if (!folder)
                return;
        fd_close(&folder->fd);
        for (char **link = folder->links; link && *link; link++)
                free(*link);
        free(folder->links);
        free(folder->path);
        free(folder->home);
        free(folder->file);
        free(folder);
}

static int read_answer(json_t *answer, Folder *folder, Error *error) {
        const json_t *links = json_object_get(answer, "links");
        folder->path = xstrdup(json_string_value(json_object_get(answer, "path")));
        folder->home = xstrdup(json_string_value(json_object_get(answer, "home")));
        folder->file = xstrdup(json_string_value(json_object_get(answer, "file")));
        folder->can_write = json_is_true(json_object_get(answer, "can_write"));
        folder->links = xcalloc(json_array_size(links) + 1, sizeof(char *));

        bool valid = folder->fd >= 0 && folder->path && folder->path[0] == '/' && json_is_array(links);
        for (size_t i = 0; valid && i < json_array_size(links); i++) {
                folder->links[i] = xstrdup(json_string_value(json_array_get(links, i)));
                valid = folder->links[i];
        }
        return valid ? 0 : error_set(error, EIO, NULL, "sbx-share gave an incomplete answer");
}

int folder_open(Host *host, const Owner *owner, const char *path, bool follow, Folder **folder, Error *error) {
        if (path[0] != '/' || !text_is_utf8(path))
                return error_set(error, EINVAL, NULL, "%s is not an absolute path in UTF-8", path);

        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return error_system(error, errno, "cannot open %s", path);
        scoped_fd ours = ends[0];
        scoped_fd theirs = ends[1];

        scoped_free char *program = helper_path(host, "sbx-share");
        ProcessSetup setup = { .argv = (const char *[]){ program, "resolve", NULL }, .fds = &theirs, .n_fds = 1 };
        scoped_fd helper = process_spawn(&setup, NULL, error);
        if (helper < 0)
                return helper;
        fd_close(&theirs);
        process_abandon(helper);

        scoped(folder_free) Folder *opened = xnew(Folder);
        opened->fd = -1;
        json_auto_t *answer = NULL;
        json_auto_t *order =
                must(json_pack("{s:o, s:s, s:b}", "owner", owner_to_json(owner), "path", path, "follow", follow));
        int r = order_send(ours, order, -1, error);
        if (r == 0)
                r = order_receive(ours, RESOLVE_TIMEOUT_MS, &answer, &opened->fd, error);
        process_signal(helper, SIGKILL);
        if (r == 0)
                r = read_answer(answer, opened, error);
        if (r == 0)
                *folder = ptr_move(&opened);
        return r;
}
