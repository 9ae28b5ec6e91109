/* The namespace, its settings and its nftables rules. Nothing here runs before the host's namespace has been left. */
#include <fcntl.h>
#include <nftables/libnftables.h>
#include <sched.h>
#include <string.h>

#include "daemon/host/sbx-net/sbx-net.h"
#include "proto/guest.h"
#include "proto/io.h"

/* tproxy, unlike a redirect, tracks no connections: there is no table for a guest to fill, and none that forgets a
 * silent stream. Every address is local here, so without the second rule any host would seem to answer a ping. */
#define RULES                                                   \
        "table ip sbx {\n"                                      \
        "  chain steer {\n"                                     \
        "    type filter hook prerouting priority mangle\n"     \
        "    meta l4proto tcp tproxy to %s:%d\n"                \
        "  }\n"                                                 \
        "  chain ping {\n"                                      \
        "    type filter hook input priority filter\n"          \
        "    icmp type echo-request reject with icmp type 13\n" \
        "  }\n"                                                 \
        "}\n"

DEFINE_SCOPED(struct nft_ctx, nft_ctx_free);

/* None of them is a barrier, so one that a kernel or a container lacks is passed over. */
static void tune(void) {
        static const char *const settings[][2] = {
                { "ipv6/conf/default/disable_ipv6", "1" },
                { "ipv4/icmp_ratemask", "0" }, /* each stray datagram is refused, not only the first few */
                /* The guest is near, so these are enough, and they bound what it can make the host's kernel hold. */
                { "ipv4/tcp_rmem", "4096 262144 1048576" },
                { "ipv4/tcp_wmem", "4096 262144 2097152" },
        };
        for (size_t i = 0; i < N_ELEMENTS(settings); i++) {
                scoped_free char *path = xasprintf("/proc/sys/net/%s", settings[i][0]);
                scoped_fd fd = open(path, O_WRONLY | O_CLOEXEC);
                if (fd >= 0)
                        write_all(fd, settings[i][1], strlen(settings[i][1]));
        }
}

int steering_enter(Error *error) {
        if (unshare(CLONE_NEWNET) < 0)
                return error_system(error, errno, "cannot make a network namespace");
        tune();

        scoped(nft_ctx_free) struct nft_ctx *nft = must(nft_ctx_new(NFT_CTX_DEFAULT));
        scoped_free char *rules = xasprintf(RULES, GUEST_GATEWAY, GATE_TCP_PORT);
        nft_ctx_buffer_error(nft);
        if (nft_run_cmd_from_buffer(nft, rules) == 0)
                return 0;
        const char *words = nft_ctx_get_error_buffer(nft);
        return error_set(error, EIO, NULL,
                         "cannot load nftables rules, which need nft_tproxy and nft_reject_ipv4: %.*s",
                         (int)strcspn(words, "\n"), words);
}
