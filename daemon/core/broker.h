/* What sbxd has done as an owner: each call goes to that owner's sbx-broker, which is started if need be. Those up to
 * broker_order() wait, and give up if their task is cancelled. */
#pragma once

#include "daemon/core/daemon.h"

typedef struct Dialled {
        int fd; /* TCP, or a Unix socket where the broker has to stay between the gate and a proxy */
        bool private;
        char address[64]; /* empty if only the proxy knows it */
} Dialled;

/* -EPERM, with dialled->address set: it is private and `lan` is false. -EACCES: it is never dialled, or the
 * administrator denies its address. HOST_LOOPBACK_NAME needs no `lan`. */
int broker_dial(Daemon *daemon, const Owner *owner, const char *host, uint16_t port, bool lan, Dialled *dialled,
                Error *error);
/* By /bin/sh, in an empty folder, with a deadline. The output lacks its last newline. */
int broker_run_command(Daemon *daemon, const Owner *owner, const char *command, char **output, Error *error);
/* {"token_url", "client_id", "client_secret"?, "refresh_token", "scope"?} gives
 * {"access_token", "refresh_token"?, "expires_in"?}. A "code" may stand for the refresh token: see secret.set. */
int broker_refresh(Daemon *daemon, const Owner *owner, const json_t *oauth, json_t **tokens, Error *error);
/* Appends doctor's checks of each hop on the way to a host, or for NULL of the way to the proxy. */
void broker_check(Daemon *daemon, const Owner *owner, const char *host, uint16_t port, json_t *checks);

typedef enum BrokerRoute {
        ROUTE_NONE,
        ROUTE_PLAIN, /* the proxy's settings */
        ROUTE_TLS,   /* and the CAs */
} BrokerRoute;

/* A call that reports progress, or that another task may give up. */
typedef struct BrokerOrder {
        const char *method;
        BrokerRoute route;
        unsigned seconds; /* 0: no deadline */
        void (*progress)(const json_t *params, void *userdata);
        void *userdata;

        bool abandoned;
        RpcPeer *peer; /* while the call is out */
} BrokerOrder;

/* Takes over `params`, and adds the route to them. */
int broker_order(Daemon *daemon, const Owner *owner, BrokerOrder *order, json_t *params, json_t **result, Error *error);
/* broker_order() then fails, if it has not returned yet, and `progress` is not called again. */
void broker_order_abandon(BrokerOrder *order);
/* Stops an instance of an MCP server, in the background. Starts no broker for that. */
void broker_stop_instance(Daemon *daemon, uid_t owner, const char *instance);
/* Keeps an owner's broker between two calls. */
void broker_hold(Daemon *daemon, uid_t owner);
void broker_release(Daemon *daemon, uid_t owner);

typedef struct BrokerDial BrokerDial;
/* `r` as from broker_dial(), or -ESRCH if only that can tell. The BrokerDial must not be used again. */
typedef void BrokerDialDone(int r, const Error *error, void *userdata);

/* broker_dial() for the loop. Returns NULL if no broker is ready, and then only that can start one. Otherwise `done`
 * runs once, from the loop, after `dialled` is filled in. `host` must last until then. */
BrokerDial *broker_dial_start(Daemon *daemon, uid_t owner, const char *host, uint16_t port, bool lan, Dialled *dialled,
                              BrokerDialDone *done, void *userdata);
void broker_dial_cancel(BrokerDial *dial); /* accepts NULL */

/* Finds the brokers that an earlier sbxd started. */
void brokers_adopt(Daemon *daemon);
/* Ends each broker that has no call out, and whose owner has no running sandbox. */
void brokers_review(Daemon *daemon);
/* Whether a token is being refreshed. Its issuer may have retired the old one, so the answer must not be lost. */
bool brokers_are_refreshing(const Daemon *daemon);
