/* Listing the addresses costs more than a connection does. The kernel announces a change before the call that makes it
 * returns, so a list stays exact for as long as no announcement has come. */
#include "daemon/broker/interfaces.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <pthread.h>
#include <string.h>

static struct {
        pthread_mutex_t mutex;
        int announcements;
        Address *items; /* NULL if they are not known */
        size_t count;
} known = { PTHREAD_MUTEX_INITIALIZER, -1 };

static int announcements_open(void) {
        struct sockaddr_nl groups = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
        scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
        return fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) < 0 ? -1 : fd_move(&fd);
}

/* Any error counts as a change: announcements may have been lost, or there may be no socket for them. */
static bool nothing_has_changed(void) {
        return known.items && recv(known.announcements, &(char){ 0 }, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

static int list_anew(Error *error) {
        free(ptr_move(&known.items));
        /* First, so that a change during the listing is announced on it. */
        fd_close(&known.announcements);
        known.announcements = announcements_open();

        struct ifaddrs *list;
        if (getifaddrs(&list) < 0)
                return error_system(error, errno, "cannot list this host's addresses");
        size_t count = 0;
        for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
                count++;
        known.items = xcalloc(count + 1, sizeof(Address));
        known.count = 0;
        for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
                known.count += address_from_socket(entry->ifa_addr, known.items + known.count);
        freeifaddrs(list);
        return 0;
}

int addresses_of_host(Address **own, size_t *n_own, Error *error) {
        pthread_mutex_lock(&known.mutex);
        int r = nothing_has_changed() ? 0 : list_anew(error);
        if (known.items) {
                *own = memcpy(xcalloc(known.count + 1, sizeof(Address)), known.items, known.count * sizeof(Address));
                *n_own = known.count;
        }
        pthread_mutex_unlock(&known.mutex);
        return r;
}
