/* port.* */
#include "daemon/core/port/port.h"
#include "daemon/api/api.h"

typedef struct OnPort {
        Target target;
        PortSpec spec;
} OnPort;

#define SPEC(member) offsetof(OnPort, spec.member)

static const RpcField port_fields[] = {
        SANDBOX_FIELD,
        { "port", RPC_UINT, RPC_REQUIRED, SPEC(port), "The server's port on the guest's loopback.", 1, UINT16_MAX },
        { "host_port", RPC_UINT, RPC_OPTIONAL, SPEC(host_port), "Its port on the host's loopback. Default: the same.",
          1, UINT16_MAX },
        { "shared", RPC_BOOL, RPC_OPTIONAL, SPEC(shared), "Let in every user of the host, not only the caller." },
        { "remote", RPC_BOOL, RPC_OPTIONAL, SPEC(remote),
          "sbxd does not listen. The client does, on its own machine, and uses `port.connect`." },
        { 0 },
};

static PortSpec spec_of(const void *params) {
        PortSpec spec = ((const OnPort *)params)->spec;
        spec.host_port = spec.host_port ? spec.host_port : spec.port;
        return spec;
}

static int add(RpcCall *call, const void *params, json_t **result, Error *error) {
        PortSpec spec = spec_of(params);
        return port_add(api_sandbox(), &spec, result, error);
}

static const RpcField remove_fields[] = {
        SANDBOX_FIELD,
        { "host_port", RPC_UINT, RPC_REQUIRED, SPEC(host_port), "Its port on the host.", 1, UINT16_MAX },
        { "remote", RPC_BOOL, RPC_OPTIONAL, SPEC(remote), "Which to remove, if a remote port has that number too." },
        { 0 },
};

static int remove_port(RpcCall *call, const void *params, json_t **result, Error *error) {
        PortSpec spec = spec_of(params);
        return port_remove(api_sandbox(), spec.host_port, spec.remote, result, error);
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = ports_describe(api_sandbox());
        return 0;
}

static int wait_gone(RpcCall *call, const void *params, json_t **result, Error *error) {
        PortSpec spec = spec_of(params);
        return port_wait_gone(api_sandbox(), &spec, error);
}

static int connect_to(RpcCall *call, const void *params, json_t **result, Error *error) {
        PortSpec spec = spec_of(params);
        scoped(machine_unref) Machine *machine = NULL;
        int r = port_admit(api_sandbox(), &spec, &machine, error);
        if (r < 0)
                return r;
        int fd = rpc_call_reply_and_take_socket(call, json_object(), error);
        if (fd < 0)
                return fd;
        port_hand_over(machine, &spec, fd);
        return RPC_LATER;
}

const RpcMethod port_methods[] = {
        { "port.add", add, port_fields, sizeof(OnPort),
          "Makes a server in the guest appear on the host's loopback, or changes the port that has this `host_port`.",
          "The port, with `restart_needed` if the VM is from a release without ports.", ON_SANDBOX },
        { "port.remove", remove_port, remove_fields, sizeof(OnPort), "Closes a port, and cuts its connections.",
          "The port.", ON_SANDBOX },
        { "port.list", list, sandbox_only_fields, sizeof(Target), "Lists a sandbox's ports.", "A list of ports.",
          ON_SANDBOX },
        { "port.wait", wait_gone, port_fields, sizeof(OnPort),
          "Waits until the sandbox no longer has exactly this port.", "Nothing.", ON_SANDBOX },
        { "port.connect", connect_to, port_fields, sizeof(OnPort),
          "Joins this connection to the server behind exactly this port. The sandbox must be running.",
          "Nothing. After it the connection carries frames.", ON_SANDBOX },
        { 0 },
};
