/* This host's own addresses. */
#pragma once

#include "daemon/broker/address.h"

/* A copy of those that its interfaces have at this moment. Any thread may call it. */
int addresses_of_host(Address **own, size_t *n_own, Error *error);
