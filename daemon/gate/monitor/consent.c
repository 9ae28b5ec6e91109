#include "daemon/gate/monitor/consent.h"

#include "daemon/gate/monitor/meter.h"
#include "proto/limits.h"

struct Consent {
        LIST_ENTRY(Consent) link; /* from the question until its answer has reached a request */
        bool listed;
        char *key;
        Error answer;
        uint64_t expires_ms;          /* of a yes that nobody waits for */
        void (*wake)(void *userdata); /* NULL while no request waits for it */
        void *userdata;
};

static void unlist(Consent *consent) {
        if (consent->listed)
                LIST_REMOVE(consent, link);
        consent->listed = false;
}

static void consent_free(Consent *consent) {
        unlist(consent);
        free(consent->key);
        free(consent);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Consent *consent = userdata;
        consent->answer = error ? *error : (Error){ 0 };
        if (consent->answer.code == EAGAIN)
                consent->answer.code = EBUSY;

        if (consent->wake) {
                unlist(consent);
                consent->wake(consent->userdata);
        } else if (error) {
                consent_free(consent);
        } else {
                consent->expires_ms = now_monotonic_ms() + UINT64_C(1000) * LIMIT_MONITOR_PASS_SECONDS;
        }
}

static Consent *find_abandoned(Gate *gate, const char *key, size_t *count) {
        for (Consent *consent = LIST_FIRST(&gate->consents), *next; consent; consent = next) {
                next = LIST_NEXT(consent, link);
                if (consent->expires_ms && now_monotonic_ms() > consent->expires_ms)
                        consent_free(consent);
                else if (!consent->wake && streq(consent->key, key))
                        return consent;
                else
                        (*count)++;
        }
        return NULL;
}

static Consent *consent_new(Gate *gate, const Deed *deed, const char *key, bool has_room) {
        Consent *consent = xnew(Consent);
        consent->key = xstrdup(key);
        if (!gate->meters)
                return consent;
        if (!gate->daemon_ready || !has_room) {
                error_format(&consent->answer, EBUSY, "Try again later.", "%s",
                             has_room ? "sbxd is not running" : "too many destructive requests are waiting");
                return consent;
        }

        scoped_free char *shown = xstrdup(deed->shown);
        text_make_utf8(shown);
        consent->answer.code = EAGAIN;
        consent->listed = true;
        LIST_INSERT_HEAD(&gate->consents, consent, link);
        meters_report_intake(gate);
        rpc_call(gate->daemon, "monitor.destroy",
                 json_pack("{ss si ss}", "host", deed->host, "port", deed->port, "request", shown), -1, 0, on_answer,
                 consent);
        return consent;
}

Consent *consent_ask(Gate *gate, const Deed *deed, void (*wake)(void *userdata), void *userdata) {
        scoped_free char *key =
                xasprintf("%s %u %s %s %s", deed->host, deed->port, deed->method, deed->path, deed->shown);
        size_t count = 0;
        Consent *consent = find_abandoned(gate, key, &count);
        if (!consent)
                consent = consent_new(gate, deed, key, count < LIMIT_MONITOR_CALLS);
        if (consent->answer.code != EAGAIN)
                unlist(consent);
        consent->wake = wake;
        consent->userdata = userdata;
        return consent;
}

int consent_check(const Consent *consent, Error *error) {
        return consent->answer.code ? error_copy(error, &consent->answer) : 0;
}

void consent_release(Consent *consent) {
        if (consent && consent->answer.code == EAGAIN)
                consent->wake = NULL;
        else if (consent)
                consent_free(consent);
}
