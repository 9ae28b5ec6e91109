/* The guest's name server, over UDP and TCP. It gives any valid name an address, allowed or not, and asks nobody: the
 * decision comes with the connection, which also has a port, and can wait for the user. */
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "daemon/gate/net/dns.h"
#include "daemon/gate/net/network.h"
#include "daemon/gate/net/policy.h"
#include "proto/limits.h"

#define QUERY_BYTES 4096
#define LENGTH_BYTES 2 /* before each message on a stream */

struct DnsStream {
        TAILQ_ENTRY(DnsStream) link;
        Network *network;
        int fd;
        struct event *readable;
        size_t size;
        uint8_t input[LENGTH_BYTES + QUERY_BYTES];
};

static void report_refusal(Network *network, const char *name, const char *reason) {
        report_add(network->gate, &(Report){ "network", "resolve", name[0] ? name : ".", false, reason });
}

/* `*answer_size` is 0 if there is nothing to send. */
static DnsCode resolve(Network *network, const uint8_t *message, size_t size, uint8_t *answer, size_t *answer_size) {
        DnsQuery query;
        DnsCode code = dns_parse(message, size, &query);
        uint32_t address = 0;
        if (code == DNS_REFUSED) {
                report_refusal(network, query.name, "that is not a host name");
        } else if (code != DNS_OK) {
                report_refusal(network, "", "the DNS query is malformed");
        } else if (query.wants_address) {
                address =
                        names_address(network->names, query.name, policy_names_host(network->gate->policy, query.name));
                if (!address) {
                        code = DNS_FAILED;
                        report_refusal(network, query.name, "the sandbox has looked up too many names: restart it");
                }
        }
        *answer_size = query.answerable ? dns_format(&query, code, address, answer) : 0;
        return code;
}

void resolver_answer_datagram(Network *network, int fd) {
        uint8_t query[QUERY_BYTES], answer[DNS_ANSWER_BYTES];
        struct sockaddr_in guest;
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))];
        struct iovec data = { query, sizeof(query) };
        struct msghdr message = {
                .msg_name = &guest,
                .msg_namelen = sizeof(guest),
                .msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = sizeof(control),
        };
        ssize_t size = recvmsg(fd, &message, 0);
        if (size < 0)
                return;

        /* The control message goes back too, so that the answer comes from the address that was asked. */
        data.iov_base = answer;
        resolve(network, query, (size_t)size, answer, &data.iov_len);
        if (data.iov_len > 0)
                sendmsg(fd, &message, 0);
}

static void stream_free(DnsStream *stream) {
        TAILQ_REMOVE(&stream->network->dns_streams, stream, link);
        stream->network->n_sockets--;
        event_free(stream->readable);
        fd_close(&stream->fd);
        free(stream);
}

/* Answers each whole query. Returns false if the stream must end. */
static bool stream_answer(DnsStream *stream) {
        while (stream->size >= LENGTH_BYTES) {
                size_t length = (size_t)stream->input[0] << 8 | stream->input[1], size;
                if (length > QUERY_BYTES) {
                        report_refusal(stream->network, "", "the DNS query is too long");
                        return false;
                }
                if (stream->size < LENGTH_BYTES + length)
                        break;

                uint8_t answer[LENGTH_BYTES + DNS_ANSWER_BYTES];
                if (resolve(stream->network, stream->input + LENGTH_BYTES, length, answer + LENGTH_BYTES, &size) ==
                    DNS_MALFORMED)
                        return false;
                answer[0] = (uint8_t)(size >> 8);
                answer[1] = (uint8_t)size;
                /* The socket holds thousands of answers, and is the only queue. */
                if (write(stream->fd, answer, LENGTH_BYTES + size) != (ssize_t)(LENGTH_BYTES + size))
                        return false;
                stream->size -= LENGTH_BYTES + length;
                memmove(stream->input, stream->input + LENGTH_BYTES + length, stream->size);
        }
        return true;
}

static void on_stream(evutil_socket_t fd, short what, void *userdata) {
        DnsStream *stream = userdata;
        ssize_t n = what & EV_READ ? read(fd, stream->input + stream->size, sizeof(stream->input) - stream->size) : 0;
        if (n < 0 && errno == EAGAIN)
                return;
        if (n > 0)
                stream->size += (size_t)n;
        else if (stream->size > 0)
                report_refusal(stream->network, "", "the DNS query is unfinished");
        if (n <= 0 || !stream_answer(stream))
                stream_free(stream);
}

void resolver_start_stream(Network *network, int fd) {
        DnsStream *stream = xnew(DnsStream);
        stream->network = network;
        stream->fd = fd;
        stream->readable = must(event_new(network->gate->base, fd, EV_READ | EV_PERSIST, on_stream, stream));
        event_add(stream->readable, &(struct timeval){ .tv_sec = LIMIT_GREETING_SECONDS });
        TAILQ_INSERT_TAIL(&network->dns_streams, stream, link);
        network->n_sockets++;
}

void resolver_free_streams(Network *network) {
        DnsStream *stream, *next;
        TAILQ_FOREACH_SAFE(stream, &network->dns_streams, link, next)
                stream_free(stream);
}
