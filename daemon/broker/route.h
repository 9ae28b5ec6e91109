/* The administrator's say in how a host is reached. It comes with each call. All of this is pure. */
#pragma once

#include "daemon/broker/address.h"
#include "proto/schema.h"

typedef struct Route {
        const char *proxy; /* each text may be empty */
        const char *no_proxy;
        const char *trust; /* PEM */
        json_t *deny;      /* as for rules_denying() */
} Route;

extern const RpcField route_fields[];

typedef struct Proxy {
        char *url;  /* without the login, so it may be shown */
        char *host; /* without brackets */
        uint16_t port;
        char *user, *password; /* decoded; NULL without a login */
        bool tls, socks;
} Proxy;

int proxy_parse(const char *text, Proxy **proxy, Error *error);
void proxy_free(Proxy *proxy);
DEFINE_SCOPED(Proxy, proxy_free);

/* The host of a URL as rules write it, and its port, or else that of its scheme. */
bool url_host(const char *url, char **host, uint16_t *port);

/* Entries are "*", a domain with all below it, an address or a range, each but a range with an optional port. */
bool no_proxy_matches(const char *list, const char *host, uint16_t port);
/* False for what means this host, which to a proxy would mean the proxy. */
bool route_uses_proxy(const Route *route, const char *host, uint16_t port);
bool route_denies_address(const Route *route, const Address *address, uint16_t port);
