#include "daemon/broker/connect.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <resolv.h>
#include <string.h>
#include <unistd.h>

#include "proto/rule.h"

#define HEAD_START_MS 250 /* of each address over the next, as RFC 8305 advises */
#define KEEP_ALIVE_SECONDS 60

DEFINE_SCOPED(struct addrinfo, freeaddrinfo);

static void list_add(AddressList *list, const Address *address) {
        for (size_t i = 0; i < list->count; i++)
                if (memcmp(&list->items[i], address, sizeof(*address)) == 0)
                        return;
        if (list->count < N_ELEMENTS(list->items))
                list->items[list->count++] = *address;
}

static void list_fill(AddressList *list, const struct addrinfo *found) {
        AddressList families[2] = { 0 };
        Address address;
        for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
                if (address_from_socket(entry->ai_addr, &address))
                        list_add(&families[entry->ai_family != found->ai_family], &address);

        for (size_t i = 0; i < LIMIT_DIAL_ADDRESSES; i++)
                for (size_t family = 0; family < 2; family++)
                        if (i < families[family].count)
                                list_add(list, &families[family].items[i]);
}

/* A rule for a.example must not reach a.example.corp.example. A final dot would say so too, but /etc/hosts would then
 * not match. A single label is meant to be searched for. The resolver's state is the thread's own. */
static void choose_search(const char *host) {
        if (res_init() == 0 && strchr(host, '.'))
                _res.options &= ~(unsigned long)(RES_DNSRCH | RES_DEFNAMES);
}

int resolve(const char *host, AddressList *list, Error *error) {
        *list = (AddressList){ 0 };
        if (streq(host, HOST_LOOPBACK_NAME)) {
                list->count += address_parse("127.0.0.1", &list->items[0]);
                list->count += address_parse("::1", &list->items[1]);
        } else {
                list->count += address_parse(host, &list->items[0]);
        }
        if (list->count > 0)
                return 0;

        choose_search(host);
        scoped(freeaddrinfo) struct addrinfo *found = NULL;
        int r = getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
        if (r == 0)
                list_fill(list, found);
        if (list->count > 0)
                return 0;
        return error_set(error, r == EAI_AGAIN ? ETIMEDOUT : ENOENT,
                         "Check the name. If only a proxy can resolve it, set proxy in sbxd.yaml.",
                         "cannot resolve %s: %s", host,
                         r == EAI_SYSTEM ? strerror(errno) : gai_strerror(r ? r : EAI_NODATA));
}

void socket_tune(int fd) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEP_ALIVE_SECONDS }, sizeof(int));
}

typedef struct Race {
        const AddressList *list;
        uint16_t port;
        struct pollfd sockets[LIMIT_DIAL_ADDRESSES + 1];
        size_t started, pending;
        uint64_t next_start;
        int failure; /* the most telling one, and whose it is */
        size_t failed;
} Race;

static void race_note_failure(Race *race, size_t index, int code) {
        if (race->failure != ECONNREFUSED && (!race->failure || code == ECONNREFUSED)) {
                race->failure = code;
                race->failed = index;
        }
        fd_close(&race->sockets[index].fd);
        race->pending--;
        race->next_start = 0;
}

static void race_start_next(Race *race) {
        size_t index = race->started++;
        struct sockaddr_storage target;
        socklen_t size = address_to_socket(&race->list->items[index], race->port, &target);
        int fd = socket(target.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        race->sockets[index] = (struct pollfd){ .fd = fd, .events = POLLOUT };
        race->pending++;
        race->next_start = now_monotonic_ms() + HEAD_START_MS;
        if (fd < 0 || (connect(fd, (struct sockaddr *)&target, size) < 0 && errno != EINPROGRESS))
                race_note_failure(race, index, errno);
}

/* Returns the index of the winner, or a negative errno. */
static int race_run(const Job *job, Race *race) {
        for (;;) {
                bool more = race->started < race->list->count;
                uint64_t now = now_monotonic_ms();
                if (more && now >= race->next_start) {
                        race_start_next(race);
                        continue;
                }
                if (!more && race->pending == 0)
                        return error_negative(race->failure);

                int r = job_poll(job, race->sockets, race->started, more ? (int)(race->next_start - now) : -1);
                if (r < 0)
                        return r;
                for (size_t i = 0; i < race->started; i++) {
                        int code = EIO;
                        if (!race->sockets[i].revents)
                                continue;
                        getsockopt(race->sockets[i].fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
                        if (code == 0)
                                return (int)i;
                        race_note_failure(race, i, code);
                }
        }
}

int connect_any(const Job *job, const AddressList *list, uint16_t port, Address *winner, Error *error) {
        if (job_is_cancelled(job))
                return error_set(error, ECANCELED, NULL, "the connection was given up");

        Race race = { .list = list, .port = port };
        int r = race_run(job, &race), fd = r < 0 ? -1 : fd_move(&race.sockets[r].fd);
        size_t blamed = race.failed;
        for (size_t i = race.started; i-- > 0;) {
                blamed = race.sockets[i].fd >= 0 ? i : blamed;
                fd_close(&race.sockets[i].fd);
        }
        if (r < 0) {
                scoped_free char *target = host_port_format(address_format(&list->items[blamed]).text, port);
                return error_set(error, r == -ETIMEDOUT || r == -ECANCELED ? r : ECONNREFUSED, NULL,
                                 "cannot connect to %s: %s", target, strerror(-r));
        }
        socket_tune(fd);
        *winner = list->items[r];
        return fd;
}
