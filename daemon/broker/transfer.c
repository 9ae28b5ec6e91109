#include "daemon/broker/transfer.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

/* libcurl's own socket could slip into a command that another thread starts. */
static curl_socket_t on_open_socket(void *userdata, curlsocktype purpose, struct curl_sockaddr *address) {
        return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static void use_trust(CURL *curl, const char *trust) {
        /* Never empty, or libcurl would fall back on the store that it was built with. */
        const char *pem = trust[0] ? trust : "\n";
        struct curl_blob blob = { .data = (void *)pem, .len = strlen(pem), .flags = CURL_BLOB_COPY };
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &blob);
        curl_easy_setopt(curl, CURLOPT_CAINFO, (char *)NULL);
        curl_easy_setopt(curl, CURLOPT_CAPATH, (char *)NULL);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, (char *)NULL);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, (char *)NULL);
}

Transfer *transfer_new(const char *url, const Route *route, const Proxy *proxy) {
        Transfer *transfer = xnew(Transfer);
        CURL *curl = transfer->curl = must(curl_easy_init());
        curl_easy_setopt(curl, CURLOPT_URL, url);
        curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->words);
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(curl, CURLOPT_USERAGENT, "sbxd/" SBX_VERSION);
        curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
        use_trust(curl, route->trust);

        curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
        curl_easy_setopt(curl, CURLOPT_PROXY, proxy ? proxy->url : "");
        curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, proxy && !proxy->socks ? 1L : 0L);
        if (proxy && proxy->user) {
                /* This form is decoded again, so any character can be in it. */
                char *user = must(curl_easy_escape(curl, proxy->user, 0)),
                     *password = must(curl_easy_escape(curl, proxy->password, 0));
                scoped_free char *login = xasprintf("%s:%s", user, password);
                curl_easy_setopt(curl, CURLOPT_PROXYUSERPWD, login);
                curl_free(user);
                curl_free(password);
        }
        return transfer;
}

void transfer_free(Transfer *transfer) {
        if (!transfer)
                return;
        curl_easy_cleanup(transfer->curl);
        free(transfer);
}

long transfer_number(const Transfer *transfer, CURLINFO which) {
        long number = 0;
        curl_easy_getinfo(transfer->curl, which, &number);
        return number;
}

static int on_progress(void *job, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
        return job_is_cancelled(job);
}

static CURLcode perform(Transfer *transfer, const Job *job) {
        uint64_t now = now_monotonic_ms();
        curl_easy_setopt(transfer->curl, CURLOPT_TIMEOUT_MS, job->deadline > now ? (long)(job->deadline - now) : 1L);
        curl_easy_setopt(transfer->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
        curl_easy_setopt(transfer->curl, CURLOPT_XFERINFODATA, job);
        curl_easy_setopt(transfer->curl, CURLOPT_NOPROGRESS, 0L);
        CURLcode code = curl_easy_perform(transfer->curl);
        curl_easy_setopt(transfer->curl, CURLOPT_NOPROGRESS, 1L);
        return code;
}

/* Basic goes with the first request. Only a proxy that wants something else costs a second. */
bool transfer_change_proxy_login(Transfer *transfer) {
        long others = transfer_number(transfer, CURLINFO_PROXYAUTH_AVAIL) & (long)(CURLAUTH_DIGEST | CURLAUTH_NTLM);
        return transfer_number(transfer, CURLINFO_HTTP_CONNECTCODE) == 407 && others &&
               curl_easy_setopt(transfer->curl, CURLOPT_PROXYAUTH, others) == CURLE_OK;
}

CURLcode transfer_run(Transfer *transfer, const Job *job) {
        CURLcode code = perform(transfer, job);
        if (code != CURLE_OK && transfer_change_proxy_login(transfer))
                code = perform(transfer, job);
        if (code != CURLE_OK && !transfer->words[0])
                snprintf(transfer->words, sizeof(transfer->words), "%s", curl_easy_strerror(code));
        return code;
}

static ssize_t outcome(CURLcode code, size_t size) {
        return code == CURLE_OK ? (ssize_t)size : code == CURLE_AGAIN ? -EAGAIN : -EIO;
}

ssize_t transfer_send(Transfer *transfer, const void *data, size_t size) {
        size_t sent = 0;
        CURLcode code = curl_easy_send(transfer->curl, data, size, &sent);
        return outcome(code, sent);
}

ssize_t transfer_receive(Transfer *transfer, void *buffer, size_t size) {
        size_t received = 0;
        CURLcode code = curl_easy_recv(transfer->curl, buffer, size, &received);
        return outcome(code, received);
}

int transfer_socket(const Transfer *transfer) {
        curl_socket_t fd = CURL_SOCKET_BAD;
        curl_easy_getinfo(transfer->curl, CURLINFO_ACTIVESOCKET, &fd);
        return fd;
}
