/* One HTTP request whose answer is read as it comes. It obeys the administrator's proxy and deny rules, and follows
 * redirects only within its origin. */
#pragma once

#include <event2/buffer.h>

#include "daemon/broker/dial.h"
#include "daemon/broker/mcp/caller.h"
#include "daemon/broker/transfer.h"

typedef struct WebRequest {
        const char *method, *url;
        json_t *headers;    /* an object */
        const json_t *body; /* or NULL */
        bool secret;        /* plain HTTP is then for this host's loopback only */
} WebRequest;

typedef struct Web {
        long status;           /* 0 until the head has come */
        json_t *headers;       /* by their names in lower case */
        struct evbuffer *body; /* what has come and was not taken */
        bool ended;

        Caller *caller;
        Transfer *transfer;
        CURLM *multi;
        struct curl_slist *sent;
        char *url, *host;
        Dial dial;
        Proxy *proxy;
        bool loopback_only, has_body;
        unsigned repeats;
        size_t head_bytes;
        Error refusal; /* from a callback */
} Web;

int web_start(Caller *caller, const WebRequest *request, Web **web, Error *error);
/* Waits until something has happened, the caller is woken, or `wait_ms` has passed, unless that is negative. */
int web_step(Web *web, int wait_ms, Error *error);
/* Starts, and steps to the end of a body of at most `max` bytes, or for 0 to the end of the head. */
int web_fetch(Caller *caller, const WebRequest *request, size_t max, Web **web, Error *error);
void web_free(Web *web);
DEFINE_SCOPED(Web, web_free);
