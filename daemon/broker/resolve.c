#include "daemon/broker/resolve.h"

#include <netdb.h>
#include <pthread.h>
#include <resolv.h>
#include <stdio.h>
#include <string.h>

#include "proto/rule.h"

/* The resolver does not tell how long its answer holds. This is enough for a burst of connections to share one. */
#define REUSE_MS 1000
#define RECENT_NAMES 32

typedef struct Resolved {
        char host[HOST_SIZE];
        uint64_t until_ms;
        AddressList list;
} Resolved;

static Resolved recent[RECENT_NAMES];
static pthread_mutex_t recent_mutex = PTHREAD_MUTEX_INITIALIZER;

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

static bool resolve_literal(const char *host, AddressList *list) {
        *list = (AddressList){ 0 };
        if (streq(host, HOST_LOOPBACK_NAME)) {
                list->count += address_parse("127.0.0.1", &list->items[0]);
                list->count += address_parse("::1", &list->items[1]);
        } else {
                list->count += address_parse(host, &list->items[0]);
        }
        return list->count > 0;
}

/* In the name's own place, or else in the oldest. */
static void remember(const char *host, const AddressList *list) {
        pthread_mutex_lock(&recent_mutex);
        Resolved *place = &recent[0];
        for (size_t i = 1; i < N_ELEMENTS(recent) && !streq(place->host, host); i++)
                if (streq(recent[i].host, host) || recent[i].until_ms < place->until_ms)
                        place = &recent[i];
        *place = (Resolved){ .until_ms = now_monotonic_ms() + REUSE_MS, .list = *list };
        snprintf(place->host, sizeof(place->host), "%s", host);
        pthread_mutex_unlock(&recent_mutex);
}

bool resolve_at_once(const char *host, AddressList *list) {
        if (resolve_literal(host, list))
                return true;
        uint64_t now = now_monotonic_ms();
        pthread_mutex_lock(&recent_mutex);
        for (size_t i = 0; i < N_ELEMENTS(recent) && list->count == 0; i++)
                if (now < recent[i].until_ms && streq(recent[i].host, host))
                        *list = recent[i].list;
        pthread_mutex_unlock(&recent_mutex);
        return list->count > 0;
}

int resolve(const char *host, AddressList *list, Error *error) {
        if (resolve_literal(host, list))
                return 0;

        choose_search(host);
        scoped(freeaddrinfo) struct addrinfo *found = NULL;
        int r = getaddrinfo(host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
        if (r == 0)
                list_fill(list, found);
        if (list->count > 0) {
                remember(host, list);
                return 0;
        }
        return error_set(error, r == EAI_AGAIN ? ETIMEDOUT : ENOENT,
                         "Check the name. If only a proxy can resolve it, set proxy in sbxd.yaml.",
                         "cannot resolve %s: %s", host,
                         r == EAI_SYSTEM ? strerror(errno) : gai_strerror(r ? r : EAI_NODATA));
}
