/* From a name to its addresses. Nothing here decides what may be reached. Any thread may call these. */
#pragma once

#include "daemon/broker/address.h"
#include "proto/limits.h"

typedef struct AddressList {
        size_t count;
        Address items[LIMIT_DIAL_ADDRESSES];
} AddressList;

/* Blocks. In the host's order of preference, with the two families taking turns. Takes an address too. */
int resolve(const char *host, AddressList *list, Error *error);
/* The same where that needs no resolver: for an address, and for a name that was resolved within the last second. */
bool resolve_at_once(const char *host, AddressList *list);
