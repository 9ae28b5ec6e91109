/* A connection for a sandbox: the choice between the proxy and going direct, and the check of each address. */
#pragma once

#include "daemon/broker/job.h"
#include "daemon/broker/resolve.h"
#include "daemon/broker/route.h"

/* The steps of a dial, in order. A direct one has only the resolver and the origin. */
typedef enum Hop {
        HOP_RULES,
        HOP_RESOLVER,
        HOP_PROXY,
        HOP_LOGIN,
        HOP_CONNECT,
        HOP_ORIGIN,
} Hop;

typedef struct Dial {
        const char *host;
        uint16_t port;
        bool lan;
        const Route *route;

        Hop hop; /* how far it came */
        bool private;
        bool forwarded;      /* the proxy takes plain HTTP requests only, and has not been asked about the origin yet */
        AddressText address; /* empty if only the proxy knows it */
} Dial;

/* Returns a non-blocking socket. -EPERM: there are only private addresses, and `lan` is false. */
int dial_run(const Job *job, Dial *dial, Error *error);
/* Whether the dial goes through the proxy. Fails for a host that must not be reached either way. */
int dial_choose_proxy(Dial *dial, Error *error);
/* Leaves in `list` what may be dialled, and puts in `lan_list` what needs a rule marked lan. Returns the highest class
 * that is left. */
int dial_filter(Dial *dial, AddressList *list, AddressList *lan_list, Error *error);
void dial_note_winner(Dial *dial, const AddressList *lan_list, const Address *winner);
/* Fails if this address must not be dialled at all. Otherwise returns its class. */
int dial_judge(const Dial *dial, const Address *address, const Address *own, size_t n_own, Error *error);
