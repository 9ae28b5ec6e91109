/* The decision on one connection. Its name is resolved only once it is allowed and recorded. */
#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/network.h"
#include "daemon/core/remedy.h"
#include "proto/rule.h"

#define REFUSALS_KEPT 20

typedef struct Attempt {
        Machine *machine;
        Sandbox *sandbox;
        const char *host;
        uint16_t port;
        const char *target;
        bool once;     /* the user has allowed this one connection, which so needs no rule */
        bool once_lan; /* and this one's private address */
} Attempt;

void network_note_refusal(Sandbox *sandbox, const char *action, const char *target, const char *by,
                          const char *detail) {
        scoped_free char *command = remedy_command(sandbox->name, action, target, by, detail);
        json_t *denied = sandbox->network->denied;
        /* What went wrong on the host, such as a name's private address, is not the guest's to know. */
        const char *reason = streq(by, "sbxd") ? "the connection failed" : streq(by, BY_GATE) && detail ? detail : by;
        json_t *note = json_pack("{ss ss ss?}", "target", target, "reason", reason, "command", command);

        for (size_t i = json_array_size(denied); i-- > 0;)
                if (json_equal(json_array_get(denied, i), note))
                        json_array_remove(denied, i);
        if (json_array_size(denied) >= REFUSALS_KEPT)
                json_array_remove(denied, 0);
        json_array_append_new(denied, note);
}

static int refuse(const Attempt *attempt, const char *by, const char *detail, Error *error) {
        audit_count(attempt->sandbox, &(AuditEntry){ "network", "connect", attempt->target, "deny", by, detail });
        network_note_refusal(attempt->sandbox, "connect", attempt->target, by, detail);
        return error_set(error, EACCES, NULL, "%s is refused", attempt->target);
}

static int check_overrides(const Attempt *attempt, Error *error) {
        if (attempt->machine->halting || task_is_cancelled())
                return error_set(error, ECANCELED, NULL, "the connection was given up");
        if (rules_denying(network_denied_by_administrator(attempt->sandbox->daemon), attempt->host, attempt->port))
                return refuse(attempt, BY_ADMINISTRATOR, "the administrator denies it", error);
        if (network_is(attempt->sandbox, "offline"))
                return refuse(attempt, BY_OFFLINE, "the sandbox is offline", error);
        return 0;
}

static RuleVerdict judge(const Attempt *attempt) {
        RuleVerdict verdict = rules_judge(network_compiled(attempt->sandbox), attempt->host, attempt->port);
        verdict.lan |= attempt->once_lan;
        return verdict;
}

/* Asks the user, if the sandbox is set to. `address` is set when only its being private stands in the way. */
static int ask(Attempt *attempt, const char *address, Error *error) {
        Sandbox *sandbox = attempt->sandbox;
        scoped_free char *detail = address ? xasprintf("it has the private address %s", address) : NULL;
        const char *by = address ? BY_PRIVATE : BY_NO_RULE;
        if (rule_list_has_denial(network_rules(sandbox), attempt->target))
                return refuse(attempt, address ? by : BY_DENIAL, detail, error);
        if (!network_is(sandbox, "ask"))
                return refuse(attempt, by, detail, error);
        if (sandbox->network->held >= LIMIT_HELD_CONNECTIONS)
                return refuse(attempt, by, "too many connections are waiting for an answer", error);

        json_auto_t *answer = NULL;
        sandbox->network->held++;
        int r = network_ask_held(sandbox, attempt->target, address, &answer, error);
        sandbox->network->held--;
        if (r < 0 || !json_get_bool(answer, "granted"))
                return refuse(attempt, by, r < 0 ? error->message : detail, error);

        if (streq(json_get_string(answer, "scope"), "once")) {
                /* Where only the address was in question, the connection still stands and falls with its rule. */
                attempt->once |= !address;
                attempt->once_lan |= json_get_bool(answer, "lan");
        }
        return 0;
}

/* -EPERM if the address is private, which is not yet recorded. */
static int dial(Attempt *attempt, Dialled *dialled, Error *error) {
        int r = check_overrides(attempt, error);
        if (r < 0)
                return r;
        RuleVerdict verdict = judge(attempt);
        if (!verdict.rule && !attempt->once)
                return refuse(attempt, BY_NO_RULE, NULL, error);

        scoped_free char *by =
                verdict.rule ? xasprintf("rule %s", json_get_string(verdict.rule, "by")) : xstrdup("user");
        r = audit_record_many(attempt->sandbox, &(AuditEntry){ "network", "connect", attempt->target, "allow", by }, 1,
                              error);
        if (r < 0)
                return r;

        r = broker_dial(attempt->sandbox->daemon, &attempt->machine->owner, attempt->host, attempt->port, verdict.lan,
                        dialled, error);
        return r == 0 || r == -EPERM || r == -ECANCELED ? r : refuse(attempt, "sbxd", error->message, error);
}

/* The rules may have changed during the dial, and the gate cannot cut a connection that it does not have yet. */
static int check_still_allowed(Attempt *attempt, const Dialled *dialled, Error *error) {
        int r = attempt->sandbox->network->gate_is_current ? 0 : network_tell_gate(attempt->machine, error);
        if (r == 0)
                r = check_overrides(attempt, error);
        if (r < 0)
                return r;

        RuleVerdict verdict = judge(attempt);
        if ((!verdict.rule && !attempt->once) || (dialled->private && !verdict.lan))
                return refuse(attempt, BY_NO_RULE, "its rule was removed meanwhile", error);
        return 0;
}

int network_connect(Machine *machine, const char *host, uint16_t port, json_t **result, Error *error) {
        scoped_free char *target = host_port_format(host, port);
        Attempt attempt = { machine, machine->sandbox, host, port, target };
        if (!host_is_valid(host))
                return refuse(&attempt, "policy", "that is not a host name", error);

        Dialled dialled = { .fd = -1 };
        int r = check_overrides(&attempt, error);
        if (r == 0 && !judge(&attempt).rule)
                r = ask(&attempt, NULL, error);
        if (r == 0)
                r = dial(&attempt, &dialled, error);
        if (r == -EPERM) {
                r = ask(&attempt, dialled.address, error);
                if (r == 0)
                        r = dial(&attempt, &dialled, error);
                if (r == -EPERM)
                        r = refuse(&attempt, BY_PRIVATE, NULL, error);
        }
        if (r < 0)
                return r;

        scoped_fd fd = dialled.fd;
        dialled.private &= !streq(host, HOST_LOOPBACK_NAME);
        r = check_still_allowed(&attempt, &dialled, error);
        if (r < 0)
                return r;
        *result = json_pack("{sb sb}", "private", dialled.private && !attempt.once_lan, "once", attempt.once);
        return fd_move(&fd);
}
