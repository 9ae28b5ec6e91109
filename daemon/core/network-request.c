/* Questions about the network: a connection that is held, or an agent that asks ahead of time. */
#include "daemon/core/audit.h"
#include "daemon/core/network.h"
#include "daemon/core/remedy.h"
#include "daemon/core/request.h"
#include "daemon/core/session.h"
#include "proto/log.h"
#include "proto/rule.h"

typedef struct NetworkDetails {
        bool held;
        char *address; /* set if it is known to be private */
} NetworkDetails;

static void details_free(void *pointer) {
        NetworkDetails *details = pointer;
        free(details->address);
        free(details);
}

static json_t *describe(const Request *request) {
        const NetworkDetails *details = request->details;
        return json_pack("{sb ss? sb}", "held", details->held, "address", details->address, "needs_lan",
                         details->address != NULL);
}

static int approval_store(Request *request, const Answer *answer, const char *scope, Error *error) {
        Sandbox *sandbox = request->sandbox;
        json_auto_t *rule = NULL;
        int r = rule_new(sandbox->daemon->config, &(RuleSpec){ request->asked, answer->lan }, &rule, error);
        if (r < 0)
                return r;

        /* Allowing a private address must not lift what narrows the rule that is there. */
        HostPattern pattern;
        RuleVerdict verdict = host_pattern_parse(request->asked, &pattern, NULL) == 0
                                      ? network_judge(sandbox, pattern.host, pattern.port ? pattern.port : 443)
                                      : (RuleVerdict){ 0 };
        if (verdict.narrowed && ((const NetworkDetails *)request->details)->held) {
                json_object_set(rule, "methods", json_object_get(verdict.rule, "methods"));
                json_object_set(rule, "paths", json_object_get(verdict.rule, "paths"));
        }

        if (streq(scope, "session")) {
                if (!sandbox->machine)
                        return error_set(error, EBUSY, NULL, "the sandbox that asked has stopped");
                uint64_t deadline = now_realtime_ms() + sandbox->daemon->config->session_grant_timeout_ms;
                json_object_update_new(rule, json_pack("{sI ss sI}", "session", (json_int_t)request->session, "vm",
                                                       sandbox->machine->vm.id, "deadline", (json_int_t)deadline));
        }
        return network_add_rule(sandbox, rule, answer->always, error);
}

static int approve(Request *request, const Answer *answer, json_t **result, Error *error) {
        const NetworkDetails *details = request->details;
        if (answer->read_only)
                return error_set(error, EINVAL, "For less than that, deny it and use `sbxctl allow` with --method.",
                                 "a network request cannot be approved read-only");
        if (details->address && !answer->lan)
                return error_set(error, EPERM, "If you mean to open your own network to it, add --lan.",
                                 "%s has the private address %s", request->asked, details->address);

        const char *scope = answer->always ? "always" : answer->keep ? "sandbox" : details->held ? "once" : "session";
        AuditEntry once = { "network", "request", request->asked,
                            "allow",   "user",    answer->lan ? "once; also at a private address" : "once" };
        int r = streq(scope, "once") ? audit_record(request->sandbox, &once, error)
                                     : approval_store(request, answer, scope, error);
        if (r == 0)
                *result = json_pack("{sb ss ss sb}", "granted", true, "rule", request->asked, "scope", scope, "lan",
                                    answer->lan);
        return r;
}

static void remember_denial(Request *request) {
        json_auto_t *denial = denial_new(request->asked);
        Error error;
        if (network_add_rule(request->sandbox, denial, false, &error) < 0)
                log_error("%s: %s", request->sandbox->name, error.message);
}

static const RequestKind network_kind = { "network", approve, describe, details_free, remember_denial };

/* Whether every host of the rule is allowed already, and without limits. */
static bool is_covered(Sandbox *sandbox, const json_t *rule) {
        json_auto_t *hosts = json_array();
        rule_compile(sandbox->daemon->config, rule, hosts);

        for (size_t i = 0; i < json_array_size(hosts); i++) {
                /* Rules match names, so a wildcard is judged by a name below it that only a wildcard would cover. */
                const char *pattern = json_get_string(json_array_get(hosts, i), "host");
                scoped_free char *host = pattern[0] == '*' ? xasprintf("_%s", pattern + 1) : xstrdup(pattern);
                uint16_t port = (uint16_t)json_get_uint(json_array_get(hosts, i), "port");
                RuleVerdict verdict = network_judge(sandbox, host, port ? port : 443);
                if (!verdict.rule || verdict.narrowed || (!port && !network_judge(sandbox, host, 80).rule))
                        return false;
        }
        return true;
}

static bool is_answered_by_rules(const Request *request) {
        const NetworkDetails *details = request->details;
        Sandbox *sandbox = request->sandbox;
        HostPattern pattern;
        if (request->answering || network_is(sandbox, "offline"))
                return false;
        if (!details->held) {
                json_auto_t *rule = NULL;
                return rule_new(sandbox->daemon->config, &(RuleSpec){ request->asked }, &rule, NULL) == 0 &&
                       is_covered(sandbox, rule);
        }
        if (host_pattern_parse(request->asked, &pattern, NULL) < 0)
                return false;
        RuleVerdict verdict = network_judge(sandbox, pattern.host, pattern.port);
        return verdict.rule && (verdict.lan || !details->address);
}

/* A user may answer with a rule instead, such as one preset for all the hosts that wait. */
static json_t *answer_await(Request *request) {
        AuditEntry entry = { "network",       "request", request->asked, "allow", "policy", "a new rule allows it",
                             request->session };
        while (!request->closed && !task_is_cancelled()) {
                if (is_answered_by_rules(request) && audit_record(request->sandbox, &entry, NULL) == 0)
                        request_settle(request, json_pack("{sb}", "granted", true));
                else
                        task_wait(&request->sandbox->changed, 0);
        }
        return request->result;
}

static int question_put(Sandbox *sandbox, const Question *question, bool held, const char *address, json_t **result,
                        Error *error) {
        scoped(request_leave) Request *request = NULL;
        bool fresh = false;
        int r = request_enter(sandbox, question, &request, &fresh, error);
        if (r < 0)
                return r;

        if (fresh) {
                NetworkDetails *details = request->details = xnew(NetworkDetails);
                *details = (NetworkDetails){ held, xstrdup(address) };
                request_announce(request, question->asked);
        }
        json_t *outcome = answer_await(request);
        *result = outcome ? json_incref(outcome) : json_pack("{sb}", "granted", false);
        return 0;
}

int network_ask_held(Sandbox *sandbox, const char *target, const char *address, json_t **result, Error *error) {
        Question question = { &network_kind, 0, target, address ? "private" : "connection" };
        return question_put(sandbox, &question, true, address, result, error);
}

static const char *refused_outright(Sandbox *sandbox, const char *text) {
        HostPattern pattern;
        if (host_pattern_parse(text, &pattern, NULL) == 0 &&
            rules_denying(network_denied_by_administrator(sandbox->daemon), pattern.host, pattern.port))
                return BY_ADMINISTRATOR;
        if (network_is(sandbox, "offline"))
                return BY_OFFLINE;
        return NULL;
}

int network_request(Machine *machine, uint64_t session, const char *asked, GuestText reason, json_t **result,
                    Error *error) {
        Sandbox *sandbox = machine->sandbox;
        if (machine->halting || task_is_cancelled() || (session && !session_find(sandbox, session)))
                return error_set(error, EBUSY, NULL, "the session that asks has ended");

        json_auto_t *rule = NULL;
        int r = rule_new(sandbox->daemon->config, &(RuleSpec){ asked }, &rule, error);
        if (r < 0)
                return r;

        const char *text = json_get_string(rule, "rule"), *by = refused_outright(sandbox, text);
        bool covered = !by && is_covered(sandbox, rule);
        if (!by && !covered && rule_list_has_denial(network_rules(sandbox), text))
                by = BY_DENIAL;
        if (!by && !covered)
                return question_put(sandbox, &(Question){ &network_kind, session, text, "rule", reason }, false, NULL,
                                    result, error);

        audit_count(sandbox, &(AuditEntry){ "network", "request", text, by ? "deny" : "allow", by ? by : "policy",
                                            by ? NULL : "already allowed", session });
        if (by)
                network_note_refusal(sandbox, "connect", text, by, NULL);
        *result = json_pack("{sb}", "granted", covered);
        return 0;
}
