#include "daemon/broker/dial.h"

#include "daemon/broker/connect.h"
#include "daemon/broker/interfaces.h"
#include "daemon/broker/tunnel.h"
#include "proto/rule.h"

#define DENY_HINT "That is `deny` in sbxd.yaml."

int dial_judge(const Dial *dial, const Address *address, const Address *own, size_t n_own, Error *error) {
        AddressClass class = address_classify(address, own, n_own);
        if (class == ADDRESS_NEVER)
                return error_set(error, EACCES, NULL,
                                 "%s is a link-local, multicast, unspecified or metadata address, "
                                 "and is never dialled",
                                 address_format(address).text);
        if (route_denies_address(dial->route, address, dial->port))
                return error_set(error, EACCES, DENY_HINT, "the administrator denies the address %s",
                                 address_format(address).text);
        return (int)class;
}

int dial_filter(Dial *dial, AddressList *list, AddressList *lan_list, Error *error) {
        scoped_free Address *own = NULL;
        size_t n_own = 0, kept = 0;
        int r = addresses_of_host(&own, &n_own, error), highest = ADDRESS_PUBLIC;
        if (r < 0)
                return r;

        bool lan = dial->lan || streq(dial->host, HOST_LOOPBACK_NAME);
        for (size_t i = 0; i < list->count; i++) {
                r = dial_judge(dial, &list->items[i], own, n_own, error);
                if (r > ADDRESS_PUBLIC)
                        lan_list->items[lan_list->count++] = list->items[i];
                if (r == ADDRESS_PUBLIC || (r > ADDRESS_PUBLIC && lan)) {
                        list->items[kept++] = list->items[i];
                        highest = MAX(highest, r);
                }
        }
        list->count = kept;
        if (kept > 0)
                return highest;

        dial->hop = HOP_RULES;
        if (lan_list->count == 0)
                return -EACCES;
        dial->address = address_format(&lan_list->items[0]);
        return error_set(error, EPERM, NULL, "%s has the private address %s", dial->host, dial->address.text);
}

void dial_note_winner(Dial *dial, const AddressList *lan_list, const Address *winner) {
        dial->address = address_format(winner);
        for (size_t i = 0; i < lan_list->count; i++)
                dial->private |= IN6_ARE_ADDR_EQUAL(&lan_list->items[i], winner);
}

static int dial_direct(const Job *job, Dial *dial, Error *error) {
        AddressList list, lan_list = { 0 };
        dial->hop = HOP_RESOLVER;
        int r = resolve(dial->host, &list, error);
        if (r < 0 || (r = dial_filter(dial, &list, &lan_list, error)) < 0)
                return r;

        Address winner = list.items[0];
        dial->hop = HOP_ORIGIN;
        r = connect_any(job, &list, dial->port, &winner, error);
        dial_note_winner(dial, &lan_list, &winner);
        return r;
}

int dial_choose_proxy(Dial *dial, Error *error) {
        dial->hop = HOP_RULES;
        if (!host_is_valid(dial->host))
                return error_set(error, EINVAL, NULL, "that is not a host name");
        if (rules_denying(dial->route->deny, dial->host, dial->port))
                return error_set(error, EACCES, DENY_HINT, "the administrator denies %s", dial->host);
        if (!route_uses_proxy(dial->route, dial->host, dial->port))
                return false;

        /* Only the proxy knows what a name stands for, but an address can be judged here. */
        AddressList list = { .count = 1 }, lan_list = { 0 };
        if (!address_parse(dial->host, &list.items[0]))
                return true;
        int class = dial_filter(dial, &list, &lan_list, error);
        if (class < 0)
                return class;
        dial->private = class != ADDRESS_PUBLIC;
        dial->address = address_format(&list.items[0]);
        return class != ADDRESS_LOCAL;
}

int dial_run(const Job *job, Dial *dial, Error *error) {
        int r = dial_choose_proxy(dial, error);
        return r < 0 ? r : r ? tunnel_open(job, dial, error) : dial_direct(job, dial, error);
}
