#include "daemon/broker/mcp/web.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "daemon/broker/mcp/marks.h"
#include "daemon/broker/mcp/metadata.h"
#include "daemon/broker/tunnel.h"
#include "proto/limits.h"

#define REPEATS_MAX 4

static curl_socket_t on_open_socket(void *userdata, curlsocktype purpose, struct curl_sockaddr *target) {
        Web *web = userdata;
        Address address;
        if (!address_from_socket(&target->addr, &address) ||
            dial_judge(&web->dial, &address, NULL, 0, &web->refusal) < 0)
                return CURL_SOCKET_BAD;
        if (web->loopback_only && !address_is_loopback(&address)) {
                error_format(&web->refusal, EINVAL, "Use an https:// URL.",
                             "a token goes over plain HTTP only to this host's loopback");
                return CURL_SOCKET_BAD;
        }
        return socket(target->family, target->socktype | SOCK_CLOEXEC, target->protocol);
}

/* A repeated header becomes one list. */
static void header_keep(Web *web, char *line) {
        char *value = strchr(line, ':');
        if (!value)
                return;
        *value++ = '\0';
        value += strspn(value, " \t");
        for (char *c = line; *c; c++)
                *c = (char)tolower((uint8_t)*c);
        const char *before = json_get_string(web->headers, line);
        json_object_set_new(web->headers, line, before ? json_sprintf("%s, %s", before, value) : json_string(value));
}

static bool is_redirect(long status) {
        return status >= 300 && status < 400;
}

static size_t on_header(char *data, size_t one, size_t size, void *userdata) {
        Web *web = userdata;
        if ((web->head_bytes += size) > LIMIT_HTTP_HEAD_BYTES)
                return 0;
        scoped_free char *line = must(strndup(data, size));
        line[strcspn(line, "\r\n")] = '\0';
        long status = transfer_number(web->transfer, CURLINFO_RESPONSE_CODE);
        if (starts_with(line, "HTTP/"))
                json_object_clear(web->headers);
        else if (*line)
                header_keep(web, line);
        else if (status >= 200 && !is_redirect(status))
                web->status = status;
        return size;
}

static size_t on_data(char *data, size_t one, size_t size, void *userdata) {
        Web *web = userdata;
        if (evbuffer_get_length(web->body) + size > LIMIT_SERVER_MESSAGE_BYTES)
                return 0;
        return !web->status || evbuffer_add(web->body, data, size) == 0 ? size : 0;
}

static int headers_use(Web *web, json_t *headers, Error *error) {
        const char *name;
        json_t *value;
        web->sent = must(curl_slist_append(NULL, "Expect:"));
        json_object_foreach(headers, name, value) {
                const char *text = json_string_value(value);
                if (!header_name_is_valid(name) || !text || strpbrk(text, "\r\n"))
                        return error_set(error, EINVAL, NULL, "the header %s is not valid", name);
                /* To libcurl, nothing after a colon means no header. */
                scoped_free char *line = xasprintf("%s%s%s", name, *text ? ": " : ";", text);
                web->sent = must(curl_slist_append(web->sent, line));
        }
        curl_easy_setopt(web->transfer->curl, CURLOPT_HTTPHEADER, web->sent);
        return 0;
}

/* -EACCES is kept for the server's own 401. */
static int refuse(const Error *why, Error *error) {
        return error_set(error, why->code == EACCES ? ECONNREFUSED : why->code, why->hint, "%s", why->message);
}

static int way_choose(Web *web, const WebRequest *request, Error *error) {
        bool plain = starts_with(request->url, "http://");
        if ((!plain && !starts_with(request->url, "https://")) || !url_host(request->url, &web->host, &web->dial.port))
                return error_set(error, EINVAL, "Write it like https://mcp.example/mcp.", "the URL is not valid");
        web->dial.host = web->host;
        web->loopback_only = plain && request->secret;

        int r = dial_choose_proxy(&web->dial, error);
        if (r > 0 && !web->loopback_only)
                r = proxy_parse(web->dial.route->proxy, &web->proxy, error);
        return r < 0 ? refuse(error, error) : 0;
}

static void options_set(Web *web, const WebRequest *request) {
        CURL *curl = web->transfer->curl;
        scoped_free char *body = request->body ? must(json_dumps(request->body, JSON_COMPACT)) : NULL;
        if (body)
                curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, body);
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)LIMIT_DIAL_SECONDS);
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
        curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, web);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, web);
        if (!web->proxy) {
                curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
                curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, web);
        }
        /* Most proxies allow CONNECT to port 443 only. */
        if (starts_with(request->url, "http://"))
                curl_easy_setopt(curl, CURLOPT_HTTPPROXYTUNNEL, 0L);
}

int web_start(Caller *caller, const WebRequest *request, Web **out, Error *error) {
        scoped(web_free) Web *web = xnew(Web);
        *web = (Web){ .headers = json_object(),
                      .body = must(evbuffer_new()),
                      .caller = caller,
                      .url = xstrdup(request->url),
                      .dial = { .lan = true, .route = &caller->route },
                      .has_body = request->body };
        int r = way_choose(web, request, error);
        if (r < 0)
                return r;

        web->transfer = transfer_new(request->url, &caller->route, web->proxy);
        options_set(web, request);
        r = headers_use(web, request->headers, error);
        if (r < 0)
                return r;
        web->multi = curl_multi_init();
        if (!web->multi || curl_multi_add_handle(web->multi, web->transfer->curl) != CURLM_OK)
                return error_set(error, EIO, NULL, "sbx-broker cannot start a request");
        *out = ptr_move(&web);
        return 0;
}

void web_free(Web *web) {
        if (!web)
                return;
        if (web->multi) {
                curl_multi_remove_handle(web->multi, web->transfer->curl);
                curl_multi_cleanup(web->multi);
        }
        transfer_free(web->transfer);
        curl_slist_free_all(web->sent);
        proxy_free(web->proxy);
        evbuffer_free(web->body);
        json_decref(web->headers);
        free(web->url);
        free(web->host);
        free(web);
}

static int explain_failure(Web *web, CURLcode code, Error *error) {
        Transfer *transfer = web->transfer;
        if (!transfer->words[0])
                snprintf(transfer->words, sizeof(transfer->words), "%s", curl_easy_strerror(code));
        if (code == CURLE_COULDNT_CONNECT && web->refusal.code)
                return refuse(&web->refusal, error);
        if (code == CURLE_WRITE_ERROR)
                return error_set(error, EMSGSIZE, NULL, "the answer of %s is too long", web->host);
        if (web->status)
                return error_set(error, ECONNRESET, NULL, "the connection to %s broke: %s", web->host, transfer->words);
        if (web->proxy && !web->proxy->socks && transfer_number(transfer, CURLINFO_HTTP_CONNECTCODE) != 200) {
                tunnel_explain(transfer, code, web->proxy, &web->dial, error);
                return refuse(error, error);
        }
        return error_set(error, ECONNREFUSED, "`sbxctl doctor HOST` checks each hop.", "cannot reach %s: %s", web->host,
                         transfer->words);
}

static int repeat(Web *web) {
        web->repeats++;
        curl_multi_remove_handle(web->multi, web->transfer->curl);
        curl_multi_add_handle(web->multi, web->transfer->curl);
        return 0;
}

static int redirect_follow(Web *web, long status, Error *error) {
        const char *given = NULL;
        curl_easy_getinfo(web->transfer->curl, CURLINFO_REDIRECT_URL, &given);
        scoped_free char *target = xstrdup(given);
        if (!target || !urls_share_origin(web->url, target) || web->repeats == REPEATS_MAX ||
            (web->has_body && status != 307 && status != 308))
                return error_set(error, EIO, "Give the URL that it moved to.",
                                 "%s answered with a redirect that is not followed, status %ld", web->host, status);
        curl_easy_setopt(web->transfer->curl, CURLOPT_URL, target);
        return repeat(web);
}

static int conclude(Web *web, CURLcode code, Error *error) {
        if (code != CURLE_OK && web->repeats == 0 && transfer_change_proxy_login(web->transfer))
                return repeat(web);
        if (code != CURLE_OK)
                return explain_failure(web, code, error);
        long status = transfer_number(web->transfer, CURLINFO_RESPONSE_CODE);
        if (is_redirect(status))
                return redirect_follow(web, status, error);
        web->status = status;
        web->ended = true;
        return 0;
}

int web_step(Web *web, int wait_ms, Error *error) {
        Caller *caller = web->caller;
        struct curl_waitfd fds[] = { { caller->wake_fd, CURL_WAIT_POLLIN }, { caller->cancel_fd, CURL_WAIT_POLLIN } };
        curl_multi_poll(web->multi, fds, N_ELEMENTS(fds), caller_patience_ms(caller, wait_ms), NULL);
        int r = caller_wait(caller, 0, error);
        if (r < 0)
                return r;

        if (curl_multi_perform(web->multi, &(int){ 0 }) != CURLM_OK)
                return error_set(error, EIO, NULL, "the request to %s failed", web->host);
        const CURLMsg *end = curl_multi_info_read(web->multi, &(int){ 0 });
        return end ? conclude(web, end->data.result, error) : 0;
}

int web_fetch(Caller *caller, const WebRequest *request, size_t max, Web **out, Error *error) {
        scoped(web_free) Web *web = NULL;
        int r = web_start(caller, request, &web, error);
        while (r == 0 && !web->ended && (max > 0 || !web->status)) {
                r = web_step(web, -1, error);
                if (max > 0 && evbuffer_get_length(web->body) > max)
                        r = explain_failure(web, CURLE_WRITE_ERROR, error);
        }
        if (r == 0)
                *out = ptr_move(&web);
        return r;
}
