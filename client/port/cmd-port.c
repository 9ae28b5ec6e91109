/* sbxctl port */
#include <inttypes.h>
#include <string.h>

#include "client/lookup.h"
#include "client/port/port.h"
#include "client/port/ssh.h"
#include "client/print.h"
#include "client/remote/remote.h"

void ports_tabulate(const json_t *ports, json_t *table) {
        size_t i;
        json_t *port;
        json_array_foreach(ports, i, port) {
                scoped_free char *address = xasprintf("localhost:%" PRIu64 "%s", json_get_uint(port, "host_port"),
                                                      json_get_bool(port, "remote") ? " (remote)" : "");
                scoped_free char *guest = xasprintf("%" PRIu64, json_get_uint(port, "port"));
                table_add(table, address, guest, json_get_bool(port, "shared") ? "all users" : "only you",
                          text_of(port, "problem"), NULL);
        }
}

/* sbxd does not know which machine listens on a remote port, or whether that could. */
static int note_where_they_are(const char *sandbox, json_t *ports, Error *error) {
        json_auto_t *ours = NULL;
        int r = remote_call("port.list", NULL, &ours, error);
        size_t i, j;
        json_t *port, *own;
        json_array_foreach(ports, i, port) {
                bool remote = json_get_bool(port, "remote");
                const char *note = remote ? "not on this machine: add it again" : "on the server, not on this machine";
                json_array_foreach(ours, j, own)
                        if (remote && streq(text_of(own, "sandbox"), sandbox) &&
                            json_get_uint(own, "host_port") == json_get_uint(port, "host_port"))
                                note = json_get_string(own, "problem");
                if (note && !json_get_string(port, "problem"))
                        json_object_set_new(port, "problem", json_string(note));
        }
        return r;
}

static int ports_list(const Invocation *invocation, Error *error) {
        json_auto_t *ports = NULL, *table = json_array();
        int r = link_call(invocation->link, "port.list", json_pack("{ss}", "sandbox", invocation->sandbox), &ports,
                          error);
        if (r == 0 && remote_host())
                r = note_where_they_are(invocation->sandbox, ports, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(ports, false);
                return 0;
        }
        table_add(table, "ADDRESS", "GUEST PORT", "OPEN TO", "PROBLEM", NULL);
        ports_tabulate(ports, table);
        table_print(table, "", true);
        return 0;
}

/* Returns 0 unless these bytes are a port's number. */
static int number_parse(const char *text, size_t length) {
        long number = length <= 5 && strspn(text, "0123456789") == length ? strtol(text, NULL, 10) : 0;
        return length > 0 && number <= UINT16_MAX ? (int)number : 0;
}

static int pair_parse(const char *text, int *host_port, int *port, Error *error) {
        const char *colon = strchr(text, ':');
        *host_port = number_parse(text, strcspn(text, ":"));
        *port = colon ? number_parse(colon + 1, strlen(colon + 1)) : *host_port;
        if (*host_port == 0 || *port == 0)
                return error_usage(error,
                                   "Write PORT or HOSTPORT:PORT, each from 1 to 65535. It is always on loopback.",
                                   "'%s' is not a port", text);
        return 0;
}

/* Takes over `params`. */
static int port_add_here(const Invocation *invocation, json_t *params, json_t **port, Error *error) {
        if (remote_host())
                return remote_call("port.add", params, port, error);
        return link_call(invocation->link, "port.add", params, port, error);
}

static int port_publish(const Invocation *invocation, int host_port, int guest_port, Error *error) {
        bool shared = option_given(invocation, "shared");
        json_auto_t *port = NULL, *sandbox = NULL;
        int r = port_add_here(invocation,
                              json_pack("{ss si si sb}", "sandbox", invocation->sandbox, "host_port", host_port, "port",
                                        guest_port, "shared", shared),
                              &port, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json"))
                print_json(port, false);
        say("Port %d of %s is at localhost:%d, for %s.", guest_port, invocation->sandbox, host_port,
            shared ? "every user of this machine" : "you only");
        if (json_get_bool(port, "restart_needed"))
                say("Its VM is from a release without ports. Use `sbxctl restart %s`.", invocation->sandbox);
        else if (lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, &(Error){ 0 }) == 0 &&
                 !is_running(sandbox))
                say("The sandbox is %s, and takes connections only while it runs.", text_of(sandbox, "state"));
        return 0;
}

static int port_unpublish(const Invocation *invocation, int host_port, Error *error) {
        json_auto_t *port = NULL;
        int r = link_call(invocation->link, "port.remove",
                          json_pack("{ss si sb}", "sandbox", invocation->sandbox, "host_port", host_port, "remote",
                                    remote_host() != NULL),
                          &port, error);
        if (r == 0 && remote_host() && json_get_bool(port, "remote"))
                r = remote_call("port.forget",
                                json_pack("{ss si}", "sandbox", invocation->sandbox, "host_port", host_port), NULL,
                                error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json"))
                print_json(port, false);
        say("Closed localhost:%d.", host_port);
        return 0;
}

static int command_port(Invocation *invocation, Error *error) {
        bool removes = option_given(invocation, "rm"), shared = option_given(invocation, "shared");
        if (removes && shared)
                return error_usage(error, NULL, "--rm and --shared do not go together");
        if (invocation->n_operands == 1)
                return removes || shared ? error_usage(error, NULL, "the port is missing")
                                         : ports_list(invocation, error);

        int host_port, port;
        int r = pair_parse(invocation->operands[1], &host_port, &port, error);
        if (r < 0)
                return r;
        return removes ? port_unpublish(invocation, host_port, error)
                       : port_publish(invocation, host_port, port, error);
}

static const Option port_options[] = {
        { "shared", 0, NULL, "Let in every user of this machine." },
        { "rm", 0, NULL, "Close the port with this number on the host, and cut its connections." },
        { 0 },
};

/* clang-format off */
const Command port_commands[] = {
        { "port", command_port, "NAME [[HOSTPORT:]PORT] [--shared | --rm]", 1, 2, COMMAND_NAMES_SANDBOX,
          { port_options, json_options },
          "Make a server in a sandbox appear on localhost, or list those that do.",
          "Only your own connections are let in. The port is kept until it is removed,\n"
          "and keeps the sandbox from stopping when idle." },
        { "ssh-config", command_ssh_config, "[--install | --uninstall]", 0, 0, COMMAND_OFFLINE, { ssh_config_options },
          "Print or install the settings with which `ssh NAME.sbx` works.",
          "So do scp, sftp, rsync and editors. No port opens, the sandbox needs no network,\n"
          "and your SSH agent is not forwarded." },
        { "ssh-proxy", command_ssh_proxy, "--keys DIR HOST", 1, 1, 0, { ssh_proxy_options },
          "Carry one SSH connection to a sandbox. Those settings have ssh run it." },
        { 0 },
};
/* clang-format on */
