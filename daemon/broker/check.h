/* doctor's checks of the network. They dial as a sandbox's connection would, and name the hop that fails. */
#pragma once

#include "daemon/broker/job.h"
#include "daemon/broker/route.h"

/* An array of {"name", "status", "detail", "hint"} that ends at the first failure. A NULL host checks the proxy alone.
 */
json_t *check_way(Job *job, const Route *route, const char *host, uint16_t port);
