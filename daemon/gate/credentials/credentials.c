#include "daemon/gate/credentials/credentials.h"

#define FETCH_TIMEOUT_MS (UINT64_C(5) * 60 * 1000)

typedef struct Slot {
        TAILQ_ENTRY(Slot) link;
        Gate *gate;
        char *name;
        SecretValue *value;
        RpcPending *fetch;
        bool forgotten; /* it is kept only for its fetch to end */
} Slot;

struct Claim {
        TAILQ_ENTRY(Claim) link;
        Gate *gate;
        char *name;
        void (*wake)(void *userdata);
        void *userdata;

        Slot *awaited;
        SecretValue *value;
        Error *failure;
};

struct Credentials {
        TAILQ_HEAD(, Slot) slots;
        TAILQ_HEAD(, Claim) claims;
};

SecretValue *secret_value_ref(SecretValue *value) {
        value->references++;
        return value;
}

void secret_value_unref(SecretValue *value) {
        if (!value || --value->references > 0)
                return;
        echoes_clear(&value->echoes);
        echoes_clear(&value->session_echoes);
        json_decref(value->answer);
        free(value);
}

static SecretValue *secret_value_new(json_t *answer) {
        SecretValue *value = xnew(SecretValue);
        uint64_t ttl_ms = json_get_uint(answer, "ttl_ms");
        value->references = 1;
        value->answer = json_incref(answer);
        value->text = json_get_string(answer, "value");
        value->aws = (AwsKey){ json_get_string(answer, "access_key_id"), value->text,
                               json_get_string(answer, "session_token") };
        value->expires_ms = ttl_ms ? now_monotonic_ms() + ttl_ms : 0;
        echoes_init(&value->echoes, value->text);
        echoes_init(&value->session_echoes, value->aws.session_token);
        return value;
}

/* A value without a lifetime is a stored one, and asking again would bring the same. */
static bool is_fresh(const SecretValue *value) {
        return value && (value->expires_ms == 0 || (!value->doubted && now_monotonic_ms() < value->expires_ms));
}

static Credentials *credentials_of(Gate *gate) {
        if (!gate->credentials) {
                gate->credentials = xnew(Credentials);
                TAILQ_INIT(&gate->credentials->slots);
                TAILQ_INIT(&gate->credentials->claims);
        }
        return gate->credentials;
}

static Slot *slot_find(Gate *gate, const char *name) {
        Slot *slot;
        TAILQ_FOREACH(slot, &credentials_of(gate)->slots, link)
                if (!slot->forgotten && streq(slot->name, name))
                        return slot;
        return NULL;
}

static Slot *slot_get(Gate *gate, const char *name) {
        Slot *slot = slot_find(gate, name);
        if (!slot) {
                slot = xnew(Slot);
                *slot = (Slot){ .gate = gate, .name = xstrdup(name) };
                TAILQ_INSERT_TAIL(&gate->credentials->slots, slot, link);
        }
        return slot;
}

static void slot_free(Slot *slot) {
        TAILQ_REMOVE(&slot->gate->credentials->slots, slot, link);
        rpc_pending_cancel(slot->fetch);
        secret_value_unref(slot->value);
        free(slot->name);
        free(slot);
}

static void slot_answer_claims(Slot *slot, const Error *error) {
        Claim *claim;
        TAILQ_FOREACH(claim, &slot->gate->credentials->claims, link) {
                if (claim->awaited != slot)
                        continue;
                claim->awaited = NULL;
                if (error)
                        error_copy(claim->failure = xnew(Error), error);
                else
                        claim->value = secret_value_ref(slot->value);
                claim->wake(claim->userdata);
        }
}

static void slot_fetch(Slot *slot);

static void slot_take(Slot *slot, json_t *answer) {
        SecretValue *old = slot->value;
        slot->value = secret_value_new(answer);

        /* sbxd hears of a rejection only if it still has the rejected value. Otherwise two sandboxes could each, in
         * turn, have the token refreshed that the other has just been given. */
        bool stale = old && old->doubted && streq(old->text, slot->value->text) && slot->gate->daemon_ready;
        secret_value_unref(old);
        if (stale) {
                rpc_notify(slot->gate->daemon, "secret.stale", json_pack("{ss}", "name", slot->name));
                slot_fetch(slot);
        } else {
                slot_answer_claims(slot, NULL);
        }
}

static void on_fetched(json_t *result, const Error *error, void *userdata) {
        Slot *slot = userdata;
        Error malformed;
        slot->fetch = NULL;
        if (!error && !json_get_string(result, "value")) {
                error_format(&malformed, EPROTO, NULL, "sbxd sent no value for %s", slot->name);
                error = &malformed;
        }

        if (slot->forgotten)
                slot_free(slot);
        else if (error)
                slot_answer_claims(slot, error);
        else
                slot_take(slot, result);
}

static void slot_fetch(Slot *slot) {
        slot->fetch = rpc_call(slot->gate->daemon, "secret.get", json_pack("{ss}", "name", slot->name), -1,
                               FETCH_TIMEOUT_MS, on_fetched, slot);
}

Claim *claim_new(Gate *gate, const char *name, void (*wake)(void *userdata), void *userdata) {
        Claim *claim = xnew(Claim);
        *claim = (Claim){ .gate = gate, .name = xstrdup(name), .wake = wake, .userdata = userdata };
        Credentials *credentials = credentials_of(gate);
        TAILQ_INSERT_TAIL(&credentials->claims, claim, link);
        return claim;
}

static void claim_reset(Claim *claim) {
        claim->awaited = NULL;
        secret_value_unref(ptr_move(&claim->value));
        free(ptr_move(&claim->failure));
}

void claim_free(Claim *claim) {
        if (!claim)
                return;
        TAILQ_REMOVE(&claim->gate->credentials->claims, claim, link);
        claim_reset(claim);
        free(claim->name);
        free(claim);
}

const char *claim_name(const Claim *claim) {
        return claim->name;
}

int claim_value(Claim *claim, SecretValue **value, Error *error) {
        if (claim->failure) {
                error_copy(error, claim->failure);
                error->code = EIO;
                return -EIO;
        }

        Slot *slot = slot_get(claim->gate, claim->name);
        if (!claim->value && !slot->fetch && is_fresh(slot->value))
                claim->value = secret_value_ref(slot->value);
        if (claim->value) {
                *value = claim->value;
                return 0;
        }

        if (!slot->fetch && !claim->gate->daemon_ready)
                return error_set(error, ENOTCONN, "Try again in a moment.", "sbxd is not running on the host");
        if (!slot->fetch)
                slot_fetch(slot);
        claim->awaited = slot;
        return -EAGAIN;
}

SecretValue *credentials_last_value(Gate *gate, const char *name) {
        Slot *slot = slot_find(gate, name);
        return slot ? slot->value : NULL;
}

void credentials_forget(Gate *gate) {
        Credentials *credentials = credentials_of(gate);
        Claim *claim;
        TAILQ_FOREACH(claim, &credentials->claims, link) {
                claim_reset(claim);
                claim->wake(claim->userdata);
        }

        /* A fetch is not cancelled at once: the call that serves it may be the one that is sending this policy. */
        Slot *slot, *next;
        TAILQ_FOREACH_SAFE(slot, &credentials->slots, link, next) {
                if (slot->fetch && !slot->forgotten)
                        slot->forgotten = true;
                else
                        slot_free(slot);
        }
}

void credentials_free(Gate *gate) {
        if (!gate->credentials)
                return;
        Slot *slot, *next;
        TAILQ_FOREACH_SAFE(slot, &gate->credentials->slots, link, next)
                slot_free(slot);
        free(ptr_move(&gate->credentials));
}
