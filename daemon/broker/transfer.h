/* libcurl, set up the one way that the broker uses it: with the administrator's CAs and proxy, and nothing that the
 * environment or the user's files say. */
#pragma once

#include <curl/curl.h>

#include "daemon/broker/job.h"
#include "daemon/broker/route.h"

typedef struct Transfer {
        CURL *curl;
        char words[CURL_ERROR_SIZE];
} Transfer;

/* `proxy` may be NULL. */
Transfer *transfer_new(const char *url, const Route *route, const Proxy *proxy);
void transfer_free(Transfer *transfer);
DEFINE_SCOPED(Transfer, transfer_free);

/* Within the job's deadline. After a failure, `words` say why. */
CURLcode transfer_run(Transfer *transfer, const Job *job);
/* After a failure: whether the proxy wants another kind of login, with which a second try is now set up. */
bool transfer_change_proxy_login(Transfer *transfer);
long transfer_number(const Transfer *transfer, CURLINFO which);

/* For a transfer with CURLOPT_CONNECT_ONLY that has run. The first two return 0 at the end, or -EAGAIN or -EIO. */
ssize_t transfer_send(Transfer *transfer, const void *data, size_t size);
ssize_t transfer_receive(Transfer *transfer, void *buffer, size_t size);
int transfer_socket(const Transfer *transfer);
