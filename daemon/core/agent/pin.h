/* The administrator's pin of an agent to a gateway. The guest can undo any variable, so the pin holds on the host, and
 * for every sandbox, whether or not it names that agent: the hosts of the agent's secrets are denied, and those secrets
 * are for the gateway alone, whatever hosts their owner gave them. */
#pragma once

#include "daemon/core/config.h"

/* Checks one entry of `gateways`, whose URL is known to be well formed. */
int pin_check(const Config *config, const char *agent, const char *url, Error *error);

const char *pin_gateway(const Config *config, const char *agent); /* its URL, or NULL */
/* "host" or "host:port" of a gateway. */
char *pin_host(const char *url);
/* The hosts that take the place of a secret's own, or NULL if no pinned agent uses that secret. */
json_t *pin_secret_hosts(const Config *config, const char *secret);
/* The vendors' hosts, as texts of rules. */
json_t *pin_denied_hosts(const Config *config);
