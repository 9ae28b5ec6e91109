#include "daemon/broker/tunnel.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/broker/connect.h"
#include "daemon/broker/relay.h"
#include "proto/rule.h"

#define HTTP_PORT 80
#define PROXY_HINT "Check proxy in sbxd.yaml."
#define NO_PROXY_HINT \
        "Check the name and the port. If the host is inside your network, add it to no_proxy in sbxd.yaml."

static int explain_proxy(const Transfer *transfer, CURLcode code, const Proxy *proxy, Hop *hop, Error *error) {
        bool unresolved = code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_RESOLVE_HOST;
        *hop = unresolved ? HOP_RESOLVER : HOP_PROXY;
        if (unresolved)
                return error_set(error, ENOENT, PROXY_HINT, "cannot resolve the proxy's name, %s", proxy->host);
        return error_set(error, code == CURLE_OPERATION_TIMEDOUT ? ETIMEDOUT : ECONNREFUSED,
                         code == CURLE_PEER_FAILED_VERIFICATION ? "Add the proxy's CA to ca_files in sbxd.yaml."
                                                                : PROXY_HINT,
                         "cannot connect to the proxy %s: %s", proxy->url, transfer->words);
}

static Hop hop_of_status(long status) {
        if (status == 407 || status == 401)
                return HOP_LOGIN;
        return status == 404 || status == 500 || (status >= 502 && status <= 504) ? HOP_ORIGIN : HOP_CONNECT;
}

static Hop hop_of_socks_error(long code) {
        switch (code) {
        case CURLPX_NO_AUTH:
        case CURLPX_USER_REJECTED:
                return HOP_LOGIN;
        case CURLPX_REPLY_CONNECTION_REFUSED:
        case CURLPX_REPLY_HOST_UNREACHABLE:
        case CURLPX_REPLY_NETWORK_UNREACHABLE:
        case CURLPX_REPLY_TTL_EXPIRED:
                return HOP_ORIGIN;
        default:
                return HOP_CONNECT;
        }
}

int tunnel_explain(const Transfer *transfer, CURLcode code, const Proxy *proxy, Dial *dial, Error *error) {
        if (code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_COULDNT_CONNECT ||
            code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CONNECT_ERROR ||
            code == CURLE_SSL_CACERT_BADFILE)
                return explain_proxy(transfer, code, proxy, &dial->hop, error);

        long status = transfer_number(transfer, CURLINFO_HTTP_CONNECTCODE);
        scoped_free char *target = host_port_format(dial->host, dial->port);
        scoped_free char *why = status >= 300 ? xasprintf("status %ld", status) : xstrdup(transfer->words);
        dial->hop = proxy->socks ? hop_of_socks_error(transfer_number(transfer, CURLINFO_PROXY_ERROR))
                                 : hop_of_status(status);

        if (dial->hop == HOP_LOGIN)
                return error_set(error, EACCES, "Set proxy in sbxd.yaml, like http://user:password@proxy.example:3128.",
                                 "the proxy %s %s (%s)", proxy->url,
                                 proxy->user ? "refuses the login" : "wants a login", why);
        if (dial->hop == HOP_ORIGIN)
                return error_set(error, ECONNREFUSED, NO_PROXY_HINT, "the proxy %s cannot reach %s (%s)", proxy->url,
                                 target, why);
        if (status >= 300)
                return error_set(error, EACCES,
                                 "Ask the proxy's administrator, or add the host to no_proxy in sbxd.yaml.",
                                 "the proxy %s refuses CONNECT to %s (%s)", proxy->url, target, why);
        return error_set(error, code == CURLE_OPERATION_TIMEDOUT ? ETIMEDOUT : ECONNREFUSED, PROXY_HINT,
                         "the proxy %s opens no tunnel to %s: %s", proxy->url, target, why);
}

int proxy_connect(const Job *job, const Route *route, const Proxy *proxy, Transfer **out, Hop *hop, Error *error) {
        scoped_free char *authority = host_port_format(proxy->host, proxy->port);
        scoped_free char *url = xasprintf("%s://%s", proxy->tls ? "https" : "http", authority);
        scoped(transfer_free) Transfer *transfer = transfer_new(url, route, NULL);
        curl_easy_setopt(transfer->curl, CURLOPT_CONNECT_ONLY, 1L);
        curl_easy_setopt(transfer->curl, CURLOPT_SSL_ENABLE_ALPN, 0L);
        CURLcode code = transfer_run(transfer, job);
        if (code != CURLE_OK)
                return explain_proxy(transfer, code, proxy, hop, error);
        *out = ptr_move(&transfer);
        return 0;
}

/* Many proxies, Squid as it comes among them, allow CONNECT only for TLS and want plain HTTP as requests. */
static int forward_open(const Job *job, Dial *dial, const Proxy *proxy, Error *error) {
        Transfer *transfer = NULL;
        int r = proxy_connect(job, dial->route, proxy, &transfer, &dial->hop, error);
        if (r < 0)
                return r;
        dial->forwarded = true;
        return relay_start(transfer, forward_new(dial->host, proxy->user, proxy->password), error);
}

/* libcurl reads the proxy's answer byte by byte, so what follows it is still in the socket. */
static int take_socket(Transfer *transfer, Error *error) {
        int theirs = transfer_socket(transfer);
        scoped_fd ours = fcntl(theirs, F_DUPFD_CLOEXEC, 0);
        /* Some versions drain a socket before they close it, so libcurl is left with something else. */
        scoped_fd stand_in = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (ours < 0 || stand_in < 0 || dup3(stand_in, theirs, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot take the connection to the proxy");
        socket_tune(ours);
        return fd_move(&ours);
}

int tunnel_open(const Job *job, Dial *dial, Error *error) {
        scoped(proxy_free) Proxy *proxy = NULL;
        dial->hop = HOP_PROXY;
        int r = proxy_parse(dial->route->proxy, &proxy, error);
        if (r < 0)
                return r;

        scoped_free char *target = host_port_format(dial->host, dial->port), *url = xasprintf("http://%s", target);
        scoped(transfer_free) Transfer *transfer = transfer_new(url, dial->route, proxy);
        curl_easy_setopt(transfer->curl, CURLOPT_CONNECT_ONLY, 1L);
        CURLcode code = transfer_run(transfer, job);
        if (code != CURLE_OK) {
                r = tunnel_explain(transfer, code, proxy, dial, error);
                bool refused = r == -EACCES && dial->hop == HOP_CONNECT;
                return refused && dial->port == HTTP_PORT ? forward_open(job, dial, proxy, error) : r;
        }

        dial->hop = HOP_ORIGIN;
        return proxy->tls ? relay_start(ptr_move(&transfer), NULL, error) : take_socket(transfer, error);
}
