#include "daemon/host/order.h"

#include <string.h>
#include <sys/socket.h>

#include "daemon/host/files.h"

#define PACKET_BYTES (128 * KIB)

typedef union Control {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
} Control;

int order_send(int socket_fd, const json_t *message, int fd, Error *error) {
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT));
        struct iovec data = { .iov_base = text, .iov_len = strlen(text) };
        if (data.iov_len > PACKET_BYTES)
                return error_set(error, ENAMETOOLONG, NULL, "the path and its symlinks are too long");

        Control control = { .bytes = { 0 } };
        struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
        if (fd >= 0) {
                packet.msg_control = &control;
                packet.msg_controllen = sizeof(control);
                control.header.cmsg_len = CMSG_LEN(sizeof(int));
                control.header.cmsg_level = SOL_SOCKET;
                control.header.cmsg_type = SCM_RIGHTS;
                memcpy(CMSG_DATA(&control.header), &fd, sizeof(int));
        }
        if (sendmsg(socket_fd, &packet, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
                return error_system(error, errno, "cannot talk to sbx-share");
        return 0;
}

int order_send_error(int socket_fd, const Error *failure) {
        json_auto_t *message = must(json_pack("{s:{s:i, s:s, s:s}}", "error", "code", failure->code, "message",
                                              failure->message, "hint", failure->hint));
        return order_send(socket_fd, message, -1, NULL);
}

int order_receive(int socket_fd, unsigned timeout_ms, json_t **message, int *fd, Error *error) {
        if (!fd_wait_readable(socket_fd, timeout_ms))
                return error_set(error, ETIMEDOUT, "Check that the folder's file system answers.",
                                 "the folder did not open within %u s", timeout_ms / 1000);

        scoped_free char *text = xcalloc(PACKET_BYTES, 1);
        struct iovec data = { .iov_base = text, .iov_len = PACKET_BYTES };
        Control control = { .bytes = { 0 } };
        struct msghdr packet = {
                .msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = CMSG_LEN(sizeof(int)), /* without padding, which has room for a second */
        };
        ssize_t size = recvmsg(socket_fd, &packet, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
        scoped_fd passed = -1;
        if (size >= 0 && CMSG_FIRSTHDR(&packet) && control.header.cmsg_type == SCM_RIGHTS)
                memcpy(&passed, CMSG_DATA(&control.header), sizeof(int));

        json_auto_t *received = size > 0 ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
        if (!json_is_object(received))
                return error_set(error, EIO, NULL, "sbx-share ended without an answer");

        int code;
        const char *words, *hint;
        if (json_unpack(received, "{s:{s:i, s:s, s:s}}", "error", "code", &code, "message", &words, "hint", &hint) == 0)
                return error_set(error, code, hint, "%s", words);
        *message = ptr_move(&received);
        if (fd)
                *fd = fd_move(&passed);
        return 0;
}

json_t *owner_to_json(const Owner *owner) {
        json_t *groups = must(json_array());
        for (size_t i = 0; i < owner->n_groups; i++)
                json_array_append_new(groups, json_integer(owner->groups[i]));
        return must(json_pack("{s:I, s:I, s:o}", "uid", (json_int_t)owner->uid, "gid", (json_int_t)owner->gid, "groups",
                              groups));
}

/* To setresuid(), the highest id means "stay as you are". */
static bool read_id(const json_t *json, uint32_t *id) {
        json_int_t value = json_integer_value(json);
        *id = (uint32_t)value;
        return json_is_integer(json) && value >= 0 && value < UINT32_MAX;
}

int owner_from_json(json_t *json, Owner *owner, Error *error) {
        const json_t *groups = json_object_get(json, "groups");
        owner->n_groups = json_array_size(groups);
        bool valid = json_is_array(groups) && owner->n_groups <= OWNER_GROUPS_MAX &&
                     read_id(json_object_get(json, "uid"), &owner->uid) &&
                     read_id(json_object_get(json, "gid"), &owner->gid);
        for (size_t i = 0; valid && i < owner->n_groups; i++)
                valid = read_id(json_array_get(groups, i), &owner->groups[i]);
        return valid ? 0 : error_set(error, EINVAL, NULL, "the order names no valid owner");
}
