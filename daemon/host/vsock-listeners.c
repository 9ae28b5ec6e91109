#include "daemon/host/vsock-listeners.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/vm_sockets.h>
#include <linux/vm_sockets_diag.h>

#define LIST_MAX_BYTES 200

static int send_query(int fd) {
        struct {
                struct nlmsghdr header;
                struct vsock_diag_req body;
        } query = {
                { .nlmsg_len = sizeof(query),
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
                { .sdiag_family = AF_VSOCK, .vdiag_states = 1 << TCP_LISTEN },
        };
        return send(fd, &query, sizeof(query), 0) < 0 ? -errno : 0;
}

static void list_add(char **list, const struct vsock_diag_msg *listener) {
        if (listener->vdiag_src_cid == VMADDR_CID_LOCAL || ends_with(*list, "..."))
                return;
        scoped_free char *start = *list;
        *list = strlen(start) > LIST_MAX_BYTES
                        ? xasprintf("%s, ...", start)
                        : xasprintf("%s%s%u", start, *start ? ", " : "", listener->vdiag_src_port);
}

/* Returns 1 if more is to come. */
static int read_answers(int fd, char **list) {
        _Alignas(struct nlmsghdr) char buffer[32 * KIB];
        ssize_t left = recv(fd, buffer, sizeof(buffer), 0);
        if (left < 0)
                return errno == EINTR ? 1 : -errno;

        for (struct nlmsghdr *answer = (void *)buffer; NLMSG_OK(answer, left); answer = NLMSG_NEXT(answer, left)) {
                /* Both begin with 0 or a negative errno. */
                if (answer->nlmsg_type == NLMSG_DONE || answer->nlmsg_type == NLMSG_ERROR)
                        return *(const int *)NLMSG_DATA(answer);
                list_add(list, NLMSG_DATA(answer));
        }
        return 1;
}

int vsock_listeners(char **ports, Error *error) {
        scoped_free char *list = xstrdup("");
        scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
        int r = fd < 0 ? -errno : send_query(fd);
        if (r == 0)
                while ((r = read_answers(fd, &list)) > 0)
                        continue;
        if (r < 0)
                return error_system(error, r, "cannot list this host's vsock listeners");
        *ports = ptr_move(&list);
        return 0;
}
