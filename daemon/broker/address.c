#include "daemon/broker/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define IPV4_AT 12

static const char *const never_ranges[] = {
        "0.0.0.0/8",
        "::", /* unspecified, which the kernel takes for this host */
        "169.254.0.0/16",
        "fe80::/10", /* link-local, with most clouds' metadata */
        "224.0.0.0/4",
        "ff00::/8",           /* multicast */
        "255.255.255.255",    /* broadcast */
        "100.100.100.200",    /* metadata: Alibaba */
        "168.63.129.16",      /* Azure */
        "192.0.0.192",        /* Oracle */
        "fd00:c1::a9fe:a9fe", /* Oracle */
        "fd00:ec2::/32",      /* AWS */
        "fd20:ce::254",       /* Google */
        "fd00:42::42",        /* Scaleway */
        "fd00:a9fe:a9fe::1",  /* Linode */
        NULL,
};

/* Other reserved ranges, such as those for documentation and benchmarks, are where VPNs and mirrors put the public
 * names that they stand in for. */
static const char *const private_ranges[] = {
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16", /* private */
        "100.64.0.0/10",  /* carrier-grade NAT */
        "fc00::/7",
        "fec0::/10",      /* unique local, and site-local before it */
        "64:ff9b:1::/48", /* a site's own NAT64, which may lead anywhere */
        NULL,
};

static Address from_ipv4(const void *bytes) {
        Address address = { .s6_addr = { [10] = 0xff, [11] = 0xff } };
        memcpy(address.s6_addr + IPV4_AT, bytes, sizeof(struct in_addr));
        return address;
}

bool address_parse(const char *text, Address *address) {
        struct in_addr ipv4;
        if (inet_pton(AF_INET, text, &ipv4) != 1)
                return inet_pton(AF_INET6, text, address) == 1;
        *address = from_ipv4(&ipv4);
        return true;
}

bool address_from_socket(const struct sockaddr *socket_address, Address *address) {
        int family = socket_address ? socket_address->sa_family : AF_UNSPEC;
        if (family == AF_INET)
                *address = from_ipv4(&((const struct sockaddr_in *)socket_address)->sin_addr);
        else if (family == AF_INET6)
                *address = ((const struct sockaddr_in6 *)socket_address)->sin6_addr;
        return family == AF_INET || family == AF_INET6;
}

socklen_t address_to_socket(const Address *address, uint16_t port, struct sockaddr_storage *socket_address) {
        struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = *address };
        struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(port) };
        memcpy(&ipv4.sin_addr, address->s6_addr + IPV4_AT, sizeof(ipv4.sin_addr));

        socklen_t size = address_is_ipv4(address) ? sizeof(ipv4) : sizeof(ipv6);
        memcpy(socket_address, address_is_ipv4(address) ? (void *)&ipv4 : (void *)&ipv6, size);
        return size;
}

AddressText address_format(const Address *address) {
        AddressText out = { 0 };
        bool ipv4 = address_is_ipv4(address);
        inet_ntop(ipv4 ? AF_INET : AF_INET6, address->s6_addr + (ipv4 ? IPV4_AT : 0), out.text, sizeof(out.text));
        return out;
}

bool address_is_ipv4(const Address *address) {
        return IN6_IS_ADDR_V4MAPPED(address);
}

bool address_is_loopback(const Address *address) {
        return address_is_in(address, "127.0.0.0/8") || IN6_IS_ADDR_LOOPBACK(address);
}

bool address_is_in(const Address *address, const char *range) {
        char text[INET6_ADDRSTRLEN], *end = NULL;
        size_t length = strcspn(range, "/");
        snprintf(text, sizeof(text), "%.*s", (int)length, range);
        Address base;
        if (length >= sizeof(text) || !address_parse(text, &base))
                return false;

        unsigned long width = strchr(text, ':') ? 128 : 32;
        unsigned long bits = range[length] ? strtoul(range + length + 1, &end, 10) : width;
        if (bits > width || (end && (*end || end == range + length + 1)))
                return false;
        bits += 128 - width;
        return memcmp(address, &base, bits / 8) == 0 &&
               (bits % 8 == 0 || (address->s6_addr[bits / 8] ^ base.s6_addr[bits / 8]) >> (8 - bits % 8) == 0);
}

static bool is_in_any(const Address *address, const char *const *ranges) {
        for (; *ranges; ranges++)
                if (address_is_in(address, *ranges))
                        return true;
        return false;
}

bool address_embedded(const Address *address, Address *inner) {
        /* IPv4-compatible, translated, and NAT64 twice. */
        static const char *const at_the_end[] = { "::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/96", NULL };
        const uint8_t *last = address->s6_addr + IPV4_AT;
        if (address_is_in(address, "::/127"))
                return false;
        if (is_in_any(address, at_the_end))
                *inner = from_ipv4(last);
        else if (address_is_in(address, "2002::/16")) /* 6to4 */
                *inner = from_ipv4(address->s6_addr + 2);
        else if (address_is_in(address, "2001::/32")) /* Teredo */
                *inner = from_ipv4(
                        (uint8_t[]){ (uint8_t)~last[0], (uint8_t)~last[1], (uint8_t)~last[2], (uint8_t)~last[3] });
        else
                return false;
        return true;
}

static AddressClass classify_as_written(const Address *address, const Address *own, size_t n_own) {
        if (is_in_any(address, never_ranges))
                return ADDRESS_NEVER;
        for (size_t i = 0; i < n_own; i++)
                if (memcmp(address, &own[i], sizeof(*address)) == 0)
                        return ADDRESS_LOCAL;
        if (address_is_loopback(address))
                return ADDRESS_LOCAL;
        return is_in_any(address, private_ranges) ? ADDRESS_PRIVATE : ADDRESS_PUBLIC;
}

AddressClass address_classify(const Address *address, const Address *own, size_t n_own) {
        Address inner;
        AddressClass outside = classify_as_written(address, own, n_own);
        AddressClass inside = address_embedded(address, &inner) ? classify_as_written(&inner, own, n_own) : outside;
        return MAX(outside, inside);
}
