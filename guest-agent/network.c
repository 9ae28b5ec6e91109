#include "guest-agent/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/etc.h"
#include "guest-agent/forge.h"
#include "guest-agent/machine.h"
#include "guest-agent/modules.h"
#include "guest-agent/trust.h"
#include "guest-agent/view.h"
#include "proto/guest.h"
#include "proto/log.h"

#define CARD "eth0"
#define SETUP_TIMEOUT_MS 120000
#define NAME_SERVER "nameserver " GUEST_GATEWAY "\n"
/* In memory, so that it follows the secrets on a full disk too, and no copy of the disk has a placeholder. */
#define GIT_SETTINGS AGENT_RUN "/gitconfig"
#define GIT_INCLUDE "[include] path = " GIT_SETTINGS

typedef struct SetupParams {
        const char *ca, *trust;
        json_t *forges;
} SetupParams;

typedef struct Setup {
        TAILQ_ENTRY(Setup) link;
        RpcCall *call;
        char *ca, *trust, *git_settings;
} Setup;

/* Only the first is being worked on, so that the last one that was sent is what stays. */
static TAILQ_HEAD(, Setup) setups = TAILQ_HEAD_INITIALIZER(setups);

static struct sockaddr address_of(in_addr_t address) {
        struct sockaddr general;
        memcpy(&general, &(struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = { address } }, sizeof(general));
        return general;
}

static int card_raise(Error *error) {
        struct ifreq mtu = { .ifr_name = CARD, .ifr_mtu = GUEST_MTU };
        struct ifreq address = { .ifr_name = CARD, .ifr_addr = address_of(inet_addr(GUEST_ADDRESS)) };
        struct ifreq mask = { .ifr_name = CARD, .ifr_netmask = address_of(htonl(~0U << (32 - GUEST_PREFIX_LENGTH))) };
        struct ifreq flags = { .ifr_name = CARD, .ifr_flags = IFF_UP | IFF_MULTICAST };
        struct rtentry route = { .rt_dst = address_of(INADDR_ANY),
                                 .rt_genmask = address_of(INADDR_ANY),
                                 .rt_gateway = address_of(inet_addr(GUEST_GATEWAY)),
                                 .rt_flags = RTF_UP | RTF_GATEWAY };

        modules_await();
        /* The gate speaks only IPv4, and a client that has no IPv6 address does not try it. */
        knob_write("/proc/sys/net/ipv6/conf/" CARD "/disable_ipv6", "1");
        scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (fd < 0 || ioctl(fd, SIOCSIFADDR, &address) < 0 || ioctl(fd, SIOCSIFNETMASK, &mask) < 0 ||
            ioctl(fd, SIOCSIFFLAGS, &flags) < 0 || (ioctl(fd, SIOCADDRT, &route) < 0 && errno != EEXIST) ||
            ioctl(fd, SIOCSIFMTU, &mtu) < 0)
                return error_system(error, errno, "cannot set up the network card");
        return 0;
}

/* What fails here gets only a warning: a file that the user has damaged must not keep them from repairing it. */
static int set_up(void *userdata, Error *error) {
        static const Entry entries[] = {
                { "/etc/resolv.conf", 0644, "nameserver", NAME_SERVER, NAME_SERVER },
                { "/etc/gitconfig", 0644, GIT_INCLUDE, GIT_INCLUDE, GIT_INCLUDE "\n" },
        };
        const Setup *setup = userdata;
        int r = view_enter(view_bare(), error);
        if (r < 0)
                return r;

        Error why;
        if (card_raise(&why) < 0)
                log_warning("%s", why.message);
        for (size_t i = 0; i < N_ELEMENTS(entries); i++)
                if (entry_install(&entries[i], &why) < 0)
                        log_warning("%s", why.message);
        if (etc_write(GIT_SETTINGS, setup->git_settings, strlen(setup->git_settings), 0644, &why) < 0)
                log_warning("%s", why.message);
        trust_install(setup->ca, setup->trust);
        etc_reserve_room();
        return 0;
}

int network_rehearse(Error *error) {
        char none[] = "";
        return set_up(&(Setup){ .ca = none, .trust = none, .git_settings = none }, error);
}

static void on_set_up(const Error *error, void *userdata) {
        Setup *setup = userdata;
        TAILQ_REMOVE(&setups, setup, link);
        if (!TAILQ_EMPTY(&setups))
                job_start(set_up, on_set_up, TAILQ_FIRST(&setups), SETUP_TIMEOUT_MS);
        rpc_call_finish(setup->call, error ? -error->code : 0, NULL, error);
        free(setup->ca);
        free(setup->trust);
        free(setup->git_settings);
        free(setup);
}

static int handle_setup(RpcCall *call, const void *params, json_t **result, Error *error) {
        const SetupParams *given = params;
        char *git_settings;
        int r = machine_check_ready(error);
        if (r < 0 || (r = forges_git_settings(given->forges, &git_settings, error)) < 0)
                return r;

        Setup *setup = xnew(Setup);
        *setup = (Setup){ .call = call,
                          .ca = xstrdup(given->ca),
                          .trust = xstrdup(given->trust ? given->trust : ""),
                          .git_settings = git_settings };
        TAILQ_INSERT_TAIL(&setups, setup, link);
        if (TAILQ_FIRST(&setups) == setup)
                job_start(set_up, on_set_up, setup, SETUP_TIMEOUT_MS);
        return RPC_LATER;
}

static const RpcField forge_fields[] = {
        { "host", RPC_STRING, RPC_REQUIRED, 0, "A host that has a secret." },
        { "port", RPC_UINT, RPC_OPTIONAL, 0, "Its port for HTTPS, or 0 for the usual one.", 0, UINT16_MAX },
        { "username", RPC_STRING, RPC_REQUIRED, 0, "What git sends as the user." },
        { "placeholder", RPC_STRING, RPC_REQUIRED, 0, "What git sends as the password." },
        { 0 },
};

static const RpcField forge_item = { .type = RPC_OBJECT, .fields = forge_fields };

static const RpcField setup_fields[] = {
        { "ca", RPC_STRING, RPC_REQUIRED, offsetof(SetupParams, ca), "The certificate of the sandbox's CA." },
        { "trust", RPC_STRING, RPC_OPTIONAL, offsetof(SetupParams, trust), "The administrator's CAs." },
        { "forges", RPC_LIST, RPC_OPTIONAL, offsetof(SetupParams, forges), "For git.", .item = &forge_item },
        { 0 },
};

const RpcMethod network_methods[] = {
        { "network.setup", handle_setup, setup_fields, sizeof(SetupParams), "Sets up the card, the CAs and git." },
        { 0 },
};
