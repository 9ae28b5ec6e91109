/* Network rules: their text, and what they match. sbxd and the gate both judge by this, so they cannot disagree. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

#define HOST_SIZE 256
#define HOST_LOOPBACK_NAME "host.sbx.internal"

typedef struct HostPattern {
        char host[HOST_SIZE]; /* a lower-case name, "*.domain", or an address without brackets */
        uint16_t port;        /* 0: 80 and 443 */
} HostPattern;

/* Whether this is one host, written in the only way that rules match it: lower case, no final dot. */
bool host_is_valid(const char *host);
bool host_is_address(const char *host);

/* "host", "host:port", "*.domain[:port]", "1.2.3.4:port" or "[::1]:port". */
int host_pattern_parse(const char *text, HostPattern *pattern, Error *error);
/* The inverse. */
char *host_port_format(const char *host, uint16_t port);

/* A wildcard matches names at any depth below its domain, but not the domain, an address or HOST_LOOPBACK_NAME. */
bool host_matches(const char *pattern, const char *host);

/* The functions below take rules as {"host", "port", "lan", "methods", "paths"}, of which only "host" is required. */
bool rule_matches(const json_t *rule, const char *host, uint16_t port);
bool rule_is_narrowed(const json_t *rule); /* it has methods or paths */

typedef struct RuleVerdict {
        const json_t *rule; /* one that matches, or NULL if none does */
        bool lan;
        /* A matching rule is narrowed. A request must then pass one of the narrowed rules, and the others do not count.
         */
        bool narrowed;
} RuleVerdict;

RuleVerdict rules_judge(const json_t *rules, const char *host, uint16_t port);
/* For a long list: the places of its rules, by their host patterns. */
json_t *rules_index(const json_t *rules);
/* A new list of the rules that match the host on some port, in their order. They judge it as the whole list does. */
json_t *rules_for_host(const json_t *rules, const json_t *index, const char *host);
/* The matching entry of the administrator's list, or NULL. There, no port means every port. */
const json_t *rules_denying(const json_t *deny, const char *host, uint16_t port);
