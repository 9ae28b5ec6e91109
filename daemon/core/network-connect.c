/* The decision on one connection. Its name is resolved only once it is allowed and recorded.
 *
 * A task costs more than all the rest, so a connection that a rule allows is served from the loop. It moves to a task
 * at the first step that has to wait for anything but its dial. */
#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/network.h"
#include "daemon/core/remedy.h"
#include "proto/rule.h"

#define REFUSALS_KEPT 20

typedef enum Step {
        STEP_DECIDE,
        STEP_DIAL,
        STEP_SETTLE,
} Step;

typedef struct Attempt {
        RpcCall *call;
        Machine *machine;
        Sandbox *sandbox;
        const char *host;
        uint16_t port;
        char *target;
        bool once;     /* the user has allowed this one connection, which so needs no rule */
        bool once_lan; /* and this one's private address */
        bool lan;      /* of the decision that was recorded */

        BrokerDial *dial; /* while the loop waits for it */
        Dialled dialled;
        bool in_task;
        Step step; /* where its task begins */
} Attempt;

static void attempt_free(Attempt *attempt) {
        if (!attempt)
                return;
        broker_dial_cancel(attempt->dial);
        fd_close(&attempt->dialled.fd);
        machine_unref(attempt->machine);
        free(attempt->target);
        free(attempt);
}
DEFINE_SCOPED(Attempt, attempt_free);

static const Error given_up = { ECANCELED, "the connection was given up" };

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
        if (attempt->machine->halting || (attempt->in_task && task_is_cancelled()))
                return error_copy(error, &given_up);
        if (rules_denying(network_denied_by_administrator(attempt->sandbox->daemon), attempt->host, attempt->port))
                return refuse(attempt, BY_ADMINISTRATOR, "the administrator denies it", error);
        if (network_is(attempt->sandbox, "offline"))
                return refuse(attempt, BY_OFFLINE, "the sandbox is offline", error);
        return 0;
}

static RuleVerdict judge(const Attempt *attempt) {
        RuleVerdict verdict = network_judge(attempt->sandbox, attempt->host, attempt->port);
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

/* Decides on a dial, and records it. */
static int permit(Attempt *attempt, Error *error) {
        int r = check_overrides(attempt, error);
        if (r < 0)
                return r;
        RuleVerdict verdict = judge(attempt);
        if (!verdict.rule && !attempt->once)
                return refuse(attempt, BY_NO_RULE, NULL, error);

        attempt->lan = verdict.lan;
        scoped_free char *by =
                verdict.rule ? xasprintf("rule %s", json_get_string(verdict.rule, "by")) : xstrdup("user");
        return audit_record_many(attempt->sandbox, &(AuditEntry){ "network", "connect", attempt->target, "allow", by },
                                 1, error);
}

/* -EPERM if the address is private, which is not yet recorded. */
static int dial(Attempt *attempt, Error *error) {
        int r = broker_dial(attempt->sandbox->daemon, &attempt->machine->owner, attempt->host, attempt->port,
                            attempt->lan, &attempt->dialled, error);
        return r == 0 || r == -EPERM || r == -ECANCELED ? r : refuse(attempt, "sbxd", error->message, error);
}

static int dial_private(Attempt *attempt, Error *error) {
        int r = ask(attempt, attempt->dialled.address, error);
        if (r == 0)
                r = permit(attempt, error);
        if (r == 0)
                r = dial(attempt, error);
        return r == -EPERM ? refuse(attempt, BY_PRIVATE, NULL, error) : r;
}

/* The rules may have changed during the dial, and the gate cannot cut a connection that it does not have yet. */
static int hand_over(Attempt *attempt, json_t **result, Error *error) {
        int r = check_overrides(attempt, error);
        if (r < 0)
                return r;

        bool is_private = attempt->dialled.private && !streq(attempt->host, HOST_LOOPBACK_NAME);
        RuleVerdict verdict = judge(attempt);
        if ((!verdict.rule && !attempt->once) || (is_private && !verdict.lan))
                return refuse(attempt, BY_NO_RULE, "its rule was removed meanwhile", error);
        *result = json_pack("{sb sb}", "private", is_private && !attempt->once_lan, "once", attempt->once);
        rpc_call_attach_fd(attempt->call, fd_move(&attempt->dialled.fd));
        return 0;
}

static int decide(Attempt *attempt, Error *error) {
        int r = check_overrides(attempt, error);
        if (r == 0 && !judge(attempt).rule)
                r = ask(attempt, NULL, error);
        return r < 0 ? r : permit(attempt, error);
}

static int attempt_run(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped(attempt_free) Attempt *attempt = (Attempt *)params;
        attempt->in_task = true;
        int r = attempt->step == STEP_DECIDE ? decide(attempt, error) : 0;
        if (r < 0)
                return r;
        if (attempt->step != STEP_SETTLE)
                r = dial(attempt, error);
        if ((r == 0 || r == -EPERM) && attempt->dialled.fd < 0)
                r = dial_private(attempt, error);
        if (r == 0 && !attempt->sandbox->network->gate_is_current)
                r = network_tell_gate(attempt->machine, error);
        return r < 0 ? r : hand_over(attempt, result, error);
}

/* Takes over `attempt`. */
static int move_to_task(Attempt *attempt, Step step) {
        attempt->step = step;
        return task_dispatch(attempt_run, attempt->call, attempt);
}

static void on_dialled(int r, const Error *failure, void *userdata) {
        scoped(attempt_free) Attempt *attempt = userdata;
        attempt->dial = NULL;
        rpc_call_on_cancel(attempt->call, NULL, NULL);
        if (r == -ESRCH || r == -EPERM || (r == 0 && !attempt->sandbox->network->gate_is_current)) {
                move_to_task(ptr_move(&attempt), r == -ESRCH ? STEP_DIAL : STEP_SETTLE);
                return;
        }

        json_t *result = NULL;
        Error error;
        r = r < 0 ? refuse(attempt, "sbxd", failure->message, &error) : hand_over(attempt, &result, &error);
        rpc_call_finish(attempt->call, r, result, &error);
}

static void on_cancelled(RpcCall *call, void *userdata) {
        attempt_free(userdata);
        rpc_call_fail(call, &given_up);
}

int network_connect(Machine *machine, RpcCall *call, const char *host, uint16_t port, Error *error) {
        scoped(attempt_free) Attempt *attempt = xnew(Attempt);
        *attempt = (Attempt){ call, machine_ref(machine),         machine->sandbox, host,
                              port, host_port_format(host, port), .dialled.fd = -1 };
        if (!host_is_valid(host))
                return refuse(attempt, "policy", "that is not a host name", error);
        if (!judge(attempt).rule)
                return move_to_task(ptr_move(&attempt), STEP_DECIDE);
        int r = permit(attempt, error);
        if (r < 0)
                return r;

        attempt->dial = broker_dial_start(machine->sandbox->daemon, machine->owner.uid, host, port, attempt->lan,
                                          &attempt->dialled, on_dialled, attempt);
        if (!attempt->dial)
                return move_to_task(ptr_move(&attempt), STEP_DIAL);
        rpc_call_on_cancel(call, on_cancelled, ptr_move(&attempt));
        return RPC_LATER;
}
