#include "proto/rule.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "proto/schema.h"

#define NAME_MAX_BYTES 253
#define LABEL_MAX_BYTES 63
#define RULE_HINT "Write it like example.com, example.com:8443, *.example.com, 192.0.2.1:22 or @npm."

static bool address_canonical(const char *text, char canonical[INET6_ADDRSTRLEN]) {
        struct in6_addr bytes;
        int family = strchr(text, ':') ? AF_INET6 : AF_INET;
        return inet_pton(family, text, &bytes) == 1 && inet_ntop(family, &bytes, canonical, INET6_ADDRSTRLEN);
}

bool host_is_address(const char *host) {
        char canonical[INET6_ADDRSTRLEN];
        return address_canonical(host, canonical) && streq(canonical, host);
}

static bool dns_name_is_valid(const char *name) {
        if (strlen(name) > NAME_MAX_BYTES)
                return false;
        for (;;) {
                size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");
                if (length == 0 || length > LABEL_MAX_BYTES || name[0] == '-')
                        return false;
                /* A resolver would read 127.1 or 0x7f000001 as an address. */
                if (name[length] == '\0')
                        return strspn(name, "0123456789") < length && !starts_with(name, "0x");
                if (name[length] != '.')
                        return false;
                name += length + 1;
        }
}

bool host_is_valid(const char *host) {
        return host_is_address(host) || dns_name_is_valid(host);
}

static bool port_parse(const char *text, uint16_t *port) {
        size_t digits = strspn(text, "0123456789");
        unsigned long number = digits > 0 && digits <= 5 && text[digits] == '\0' ? strtoul(text, NULL, 10) : 0;
        *port = (uint16_t)number;
        return number > 0 && number <= UINT16_MAX;
}

static int refuse(const char *text, const char *fault, Error *error) {
        return error_set(error, EINVAL, RULE_HINT, "'%.300s' is not a network rule: %s", text, fault);
}

int host_pattern_parse(const char *text, HostPattern *out, Error *error) {
        if (strchr(text, '/'))
                return refuse(text, "give a host, without a scheme or a path", error);

        bool bracketed = text[0] == '[';
        const char *start = text + bracketed;
        size_t length = strcspn(start, bracketed ? "]" : ":");
        const char *rest = start + length + (bracketed && start[length]);
        HostPattern pattern = { 0 };
        if (length >= sizeof(pattern.host) || (bracketed && !start[length]))
                return refuse(text, "the host is too long or not closed", error);
        if (rest[0] && (rest[0] != ':' || !port_parse(rest + 1, &pattern.port)))
                return refuse(text, "the port must be from 1 to 65535", error);

        for (size_t i = 0; i < length; i++)
                pattern.host[i] = (char)(start[i] >= 'A' && start[i] <= 'Z' ? start[i] - 'A' + 'a' : start[i]);
        if (length > 1 && pattern.host[length - 1] == '.')
                pattern.host[length - 1] = '\0';

        char address[INET6_ADDRSTRLEN];
        if (address_canonical(pattern.host, address))
                snprintf(pattern.host, sizeof(pattern.host), "%s", address);
        else if (bracketed || !dns_name_is_valid(pattern.host + (starts_with(pattern.host, "*.") ? 2 : 0)))
                return refuse(text, "that is no host name, wildcard or address", error);
        *out = pattern;
        return 0;
}

char *host_port_format(const char *host, uint16_t port) {
        bool bracketed = strchr(host, ':');
        char suffix[8] = "";
        if (port)
                snprintf(suffix, sizeof(suffix), ":%u", port);
        return xasprintf("%s%s%s%s", bracketed ? "[" : "", host, bracketed ? "]" : "", suffix);
}

bool host_matches(const char *pattern, const char *host) {
        if (pattern[0] != '*')
                return streq(pattern, host);
        return ends_with(host, pattern + 1) && dns_name_is_valid(host) && !streq(host, HOST_LOOPBACK_NAME);
}

static bool rule_has_host(const json_t *rule, const char *host) {
        const char *pattern = json_get_string(rule, "host");
        return pattern && host_matches(pattern, host);
}

bool rule_matches(const json_t *rule, const char *host, uint16_t port) {
        if (!rule_has_host(rule, host))
                return false;
        uint64_t wanted = json_get_uint(rule, "port");
        return wanted ? port == wanted : port == 80 || port == 443;
}

bool rule_is_narrowed(const json_t *rule) {
        return json_array_size(json_object_get(rule, "methods")) > 0 ||
               json_array_size(json_object_get(rule, "paths")) > 0;
}

RuleVerdict rules_judge(const json_t *rules, const char *host, uint16_t port) {
        RuleVerdict verdict = { 0 };
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const json_t *rule = json_array_get(rules, i);
                if (!rule_matches(rule, host, port))
                        continue;
                if (!verdict.rule || (!verdict.narrowed && rule_is_narrowed(rule)))
                        verdict.rule = rule;
                verdict.lan |= json_get_bool(rule, "lan");
                verdict.narrowed |= rule_is_narrowed(rule);
        }
        return verdict;
}

json_t *rules_index(const json_t *rules) {
        json_t *index = must(json_object());
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const char *pattern = json_get_string(json_array_get(rules, i), "host");
                if (!pattern)
                        continue;
                if (!json_object_get(index, pattern))
                        json_object_set_new(index, pattern, json_array());
                json_array_append_new(json_object_get(index, pattern), json_integer((json_int_t)i));
        }
        return index;
}

/* Both lists ascend. */
static void places_merge(json_t *places, const json_t *more) {
        for (size_t i = 0, at = 0; i < json_array_size(more); i++) {
                json_t *place = json_array_get(more, i);
                while (at < json_array_size(places) &&
                       json_integer_value(json_array_get(places, at)) < json_integer_value(place))
                        at++;
                json_array_insert(places, at, place);
        }
}

json_t *rules_for_host(const json_t *rules, const json_t *index, const char *host) {
        json_auto_t *places = must(json_array());
        places_merge(places, json_object_get(index, host));
        for (const char *dot = strchr(host, '.'); dot; dot = strchr(dot + 1, '.')) {
                char wildcard[HOST_SIZE] = "*";
                strncat(wildcard, dot, sizeof(wildcard) - sizeof("*"));
                places_merge(places, json_object_get(index, wildcard));
        }

        json_t *found = must(json_array());
        for (size_t i = 0; i < json_array_size(places); i++) {
                json_t *rule = json_array_get(rules, (size_t)json_integer_value(json_array_get(places, i)));
                if (rule_has_host(rule, host))
                        json_array_append(found, rule);
        }
        return found;
}

const json_t *rules_denying(const json_t *deny, const char *host, uint16_t port) {
        for (size_t i = 0; i < json_array_size(deny); i++) {
                const json_t *rule = json_array_get(deny, i);
                uint64_t denied = json_get_uint(rule, "port");
                if (rule_has_host(rule, host) && (denied == 0 || denied == port))
                        return rule;
        }
        return NULL;
}
