#include "daemon/broker/connect.h"

#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "proto/rule.h"

#define HEAD_START_MS 250 /* of each address over the next, as RFC 8305 advises */
#define KEEP_ALIVE_SECONDS 60

void socket_tune(int fd) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEP_ALIVE_SECONDS }, sizeof(int));
}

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

int race_advance(Race *race) {
        for (size_t i = 0; i < race->started; i++) {
                int code = EIO;
                if (!race->sockets[i].revents)
                        continue;
                race->sockets[i].revents = 0;
                getsockopt(race->sockets[i].fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
                if (code == 0)
                        return (int)i;
                race_note_failure(race, i, code);
        }
        while (race_wait_ms(race) == 0)
                race_start_next(race);
        return race->pending > 0 ? -EINPROGRESS : error_negative(race->failure);
}

int race_wait_ms(const Race *race) {
        uint64_t now = now_monotonic_ms();
        return race->started < race->list->count ? (int)(MAX(race->next_start, now) - now) : -1;
}

int race_finish(Race *race, int outcome, Address *winner, Error *error) {
        int fd = outcome < 0 ? -1 : fd_move(&race->sockets[outcome].fd);
        size_t blamed = race->failed;
        for (size_t i = race->started; i-- > 0;) {
                blamed = race->sockets[i].fd >= 0 ? i : blamed;
                fd_close(&race->sockets[i].fd);
        }
        if (outcome < 0) {
                scoped_free char *target =
                        host_port_format(address_format(&race->list->items[blamed]).text, race->port);
                return error_set(error, outcome == -ETIMEDOUT || outcome == -ECANCELED ? outcome : ECONNREFUSED, NULL,
                                 "cannot connect to %s: %s", target, strerror(-outcome));
        }
        socket_tune(fd);
        *winner = race->list->items[outcome];
        return fd;
}

int connect_any(const Job *job, const AddressList *list, uint16_t port, Address *winner, Error *error) {
        if (job_is_cancelled(job))
                return error_set(error, ECANCELED, NULL, "the connection was given up");

        Race race = { .list = list, .port = port };
        int r = race_advance(&race);
        while (r == -EINPROGRESS && (r = job_poll(job, race.sockets, race.started, race_wait_ms(&race))) == 0)
                r = race_advance(&race);
        return race_finish(&race, r, winner, error);
}
