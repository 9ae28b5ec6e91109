/* Both ends of many short connections, at far less cost than any proxy between them.
 *
 *   churn serve ADDRESS PORT HELLO
 *   churn dial ADDRESS PORT HELLO CLIENTS MILLISECONDS [TARGET]
 *
 * A client sends the bytes of the file HELLO. The server compares them, answers and closes. With a TARGET, the client
 * first asks an HTTP proxy for a tunnel to that. `dial` prints its connections and their seconds, and fails if one
 * does.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define ANSWER "the origin has your hello"
#define SOCKETS_MAX 4096
#define STALL_MS 30000

typedef enum Stage {
        STAGE_CONNECTING,
        STAGE_TUNNELLING,
        STAGE_GREETED,
        STAGE_ANSWERED,
} Stage;

static struct sockaddr_in address = { .sin_family = AF_INET };
static char hello[4096], tunnel_request[1024];
static size_t hello_size;
static int poller;

static long checked(long r, const char *what) {
        if (r < 0)
                err(EXIT_FAILURE, "%s", what);
        return r;
}

static double now(void) {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void watch(int operation, int fd, uint32_t events) {
        checked(epoll_ctl(poller, operation, fd, &(struct epoll_event){ events, { .fd = fd } }), "epoll_ctl");
}

static int socket_new(void) {
        int fd = (int)checked(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
        if (fd >= SOCKETS_MAX)
                errx(EXIT_FAILURE, "too many clients");
        return fd;
}

static void answer(int fd) {
        char bytes[sizeof(hello)];
        if (read(fd, bytes, sizeof(bytes)) == (ssize_t)hello_size && memcmp(bytes, hello, hello_size) == 0)
                send(fd, ANSWER, strlen(ANSWER), MSG_NOSIGNAL);
        close(fd);
}

static _Noreturn void serve(void) {
        int listener = socket_new();
        checked(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)), "setsockopt");
        checked(bind(listener, (struct sockaddr *)&address, sizeof(address)), "bind");
        checked(listen(listener, SOCKETS_MAX), "listen");
        watch(EPOLL_CTL_ADD, listener, EPOLLIN);
        for (;;) {
                struct epoll_event events[64];
                for (int i = epoll_wait(poller, events, 64, -1); i-- > 0;)
                        if (events[i].data.fd == listener)
                                watch(EPOLL_CTL_ADD, (int)checked(accept(listener, NULL, NULL), "accept"), EPOLLIN);
                        else
                                answer(events[i].data.fd);
        }
}

static Stage stages[SOCKETS_MAX];

static void client_start(void) {
        int fd = socket_new();
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 && errno != EINPROGRESS)
                err(EXIT_FAILURE, "connect");
        stages[fd] = STAGE_CONNECTING;
        watch(EPOLL_CTL_ADD, fd, EPOLLOUT);
}

static void client_send(int fd, const char *bytes, size_t size, Stage next) {
        if (checked(send(fd, bytes, size, MSG_NOSIGNAL), "send") != (long)size)
                errx(EXIT_FAILURE, "a write was cut short");
        stages[fd] = next;
}

/* Returns whether the connection is complete. */
static bool client_advance(int fd) {
        if (stages[fd] == STAGE_CONNECTING) {
                if (tunnel_request[0])
                        client_send(fd, tunnel_request, strlen(tunnel_request), STAGE_TUNNELLING);
                else
                        client_send(fd, hello, hello_size, STAGE_GREETED);
                watch(EPOLL_CTL_MOD, fd, EPOLLIN);
                return false;
        }

        char text[1024];
        text[checked(read(fd, text, sizeof(text) - 1), "read")] = '\0';
        if (stages[fd] == STAGE_TUNNELLING && strstr(text, "HTTP/1.1 200 ") == text)
                client_send(fd, hello, hello_size, STAGE_GREETED);
        else if (stages[fd] == STAGE_GREETED && strcmp(text, ANSWER) == 0)
                stages[fd] = STAGE_ANSWERED;
        else if (stages[fd] == STAGE_ANSWERED && !text[0])
                return close(fd) == 0;
        else
                errx(EXIT_FAILURE, "a connection got '%s'", text);
        return false;
}

static void dial(long clients, double seconds) {
        double start = now();
        long started = 0, completed = 0;
        for (; started < clients; started++)
                client_start();
        while (completed < started) {
                struct epoll_event events[64];
                int count = epoll_wait(poller, events, 64, STALL_MS);
                if (count == 0)
                        errx(EXIT_FAILURE, "%ld connections have stalled", started - completed);
                for (int i = 0; i < count; i++)
                        completed += client_advance(events[i].data.fd);
                for (; started - completed < clients && now() - start < seconds; started++)
                        client_start();
        }
        printf("%ld %f\n", completed, now() - start);
}

int main(int argc, char **argv) {
        if (argc != 5 && argc != 7 && argc != 8)
                errx(2, "usage: churn serve|dial ADDRESS PORT HELLO [CLIENTS MILLISECONDS [TARGET]]");
        address.sin_addr.s_addr = inet_addr(argv[2]);
        address.sin_port = htons((uint16_t)strtol(argv[3], NULL, 10));
        hello_size =
                (size_t)checked(read((int)checked(open(argv[4], O_RDONLY), argv[4]), hello, sizeof(hello)), "read");
        poller = (int)checked(epoll_create1(0), "epoll_create1");
        if (argc == 5)
                serve();
        if (argc == 8)
                snprintf(tunnel_request, sizeof(tunnel_request), "CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", argv[7],
                         argv[7]);
        dial(strtol(argv[5], NULL, 10), strtod(argv[6], NULL) / 1000);
        return 0;
}
