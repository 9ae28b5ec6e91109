/* Which addresses a sandbox may reach. */
#pragma once

#include <netinet/in.h>

#include "proto/error.h"

/* IPv4 is held in its mapped form, so that there is one way to write each address. */
typedef struct in6_addr Address;

typedef enum AddressClass {
        ADDRESS_PUBLIC,
        ADDRESS_PRIVATE, /* needs a rule marked lan */
        ADDRESS_LOCAL,   /* the same, and it is this host */
        ADDRESS_NEVER,
} AddressClass;

typedef struct AddressText {
        char text[INET6_ADDRSTRLEN];
} AddressText;

bool address_parse(const char *text, Address *address);
bool address_from_socket(const struct sockaddr *socket_address, Address *address);
socklen_t address_to_socket(const Address *address, uint16_t port, struct sockaddr_storage *socket_address);
AddressText address_format(const Address *address);
bool address_is_ipv4(const Address *address);
bool address_is_loopback(const Address *address);
/* `range` is an address, with or without "/BITS". A range that is not valid holds nothing. */
bool address_is_in(const Address *address, const char *range);
/* The IPv4 address that a translator or tunnel would take this one for. */
bool address_embedded(const Address *address, Address *inner);

AddressClass address_classify(const Address *address, const Address *own, size_t n_own);
