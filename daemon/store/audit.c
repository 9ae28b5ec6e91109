/* The rows of the audit log. core/audit.c gives them their meaning and their hashes. */
#include <stdio.h>

#include "daemon/store/database.h"
#include "proto/schema.h"

#define PRUNE_ROWS 64

static json_t *with_owner(uid_t owner) {
        return json_pack("{sI}", "owner", (json_int_t)owner);
}

static int head_read(Store *store, uid_t owner, json_t **head, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "SELECT * FROM audit_heads WHERE owner = :owner", with_owner(owner), &rows, error);
        if (r < 0)
                return r;
        *head = json_array_size(rows) > 0 ? json_incref(json_array_get(rows, 0))
                                          : json_pack("{sI si ss ss}", "owner", (json_int_t)owner, "pruned_seq", 0,
                                                      "pruned_hash", "", "last_hash", "");
        return 0;
}

static void hash_copy(char hash[AUDIT_HASH_SIZE], const char *text) {
        snprintf(hash, AUDIT_HASH_SIZE, "%s", text ? text : "");
}

int store_audit_head(Store *store, uid_t owner, AuditHead *head, Error *error) {
        json_auto_t *row = NULL;
        int r = head_read(store, owner, &row, error);
        if (r < 0)
                return r;
        head->pruned_seq = json_get_uint(row, "pruned_seq");
        head->last_seq = json_get_uint(row, "last_seq");
        hash_copy(head->pruned_hash, json_get_string(row, "pruned_hash"));
        hash_copy(head->last_hash, json_get_string(row, "last_hash"));
        return 0;
}

/* Drops one bounded batch of the oldest rows, never the newest. Each append does, so the log soon fits again. */
static int prune(Store *store, json_t *head, uint64_t *bytes, uint64_t max_bytes, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store,
                             "SELECT seq, hash, bytes FROM audit WHERE owner = :owner AND seq < :last_seq"
                             " ORDER BY seq LIMIT :limit",
                             json_pack("{sO sO si}", "owner", json_object_get(head, "owner"), "last_seq",
                                       json_object_get(head, "last_seq"), "limit", PRUNE_ROWS),
                             &rows, error);
        if (r < 0)
                return r;

        for (size_t i = 0; i < json_array_size(rows) && *bytes > max_bytes; i++) {
                json_t *row = json_array_get(rows, i);
                *bytes -= MIN(*bytes, json_get_uint(row, "bytes"));
                json_object_set(head, "pruned_seq", json_object_get(row, "seq"));
                json_object_set(head, "pruned_hash", json_object_get(row, "hash"));
        }
        return database_run(store, "DELETE FROM audit WHERE owner = :owner AND seq <= :pruned_seq", json_incref(head),
                            NULL, error);
}

static int append(Store *store, uid_t owner, json_t *row, uint64_t max_bytes, Error *error) {
        json_auto_t *head = NULL;
        int r = head_read(store, owner, &head, error);
        if (r < 0)
                return r;

        uint64_t bytes = json_dumpb(row, NULL, 0, JSON_COMPACT);
        json_t *values = json_copy(row);
        json_object_set_new(values, "owner", json_integer(owner));
        json_object_set_new(values, "bytes", json_integer((json_int_t)bytes));
        r = database_run(store,
                         "INSERT INTO audit (owner, seq, time, sandbox, session, gate, action, target, decision,"
                         "  decider, detail, count, hash, bytes)"
                         " VALUES (:owner, :seq, :time, :sandbox, :session, :gate, :action, :target, :decision,"
                         "  :by, :detail, :count, :hash, :bytes)",
                         values, NULL, error);
        if (r < 0)
                return r;

        json_object_set(head, "last_seq", json_object_get(row, "seq"));
        json_object_set(head, "last_hash", json_object_get(row, "hash"));
        bytes += json_get_uint(head, "bytes");
        r = bytes > max_bytes ? prune(store, head, &bytes, max_bytes, error) : 0;
        if (r < 0)
                return r;

        json_object_set_new(head, "bytes", json_integer((json_int_t)bytes));
        return database_run(store,
                            "REPLACE INTO audit_heads (owner, pruned_seq, pruned_hash, last_seq, last_hash, bytes)"
                            " VALUES (:owner, :pruned_seq, :pruned_hash, :last_seq, :last_hash, :bytes)",
                            json_incref(head), NULL, error);
}

int store_audit_append(Store *store, uid_t owner, json_t *row, uint64_t max_bytes, Error *error) {
        int r = database_begin(store, error);
        if (r < 0)
                return r;
        return database_end(store, append(store, owner, row, max_bytes, error), error);
}

int store_audit_list(Store *store, const AuditQuery *query, json_t **rows, Error *error) {
        return database_run(store,
                            "SELECT seq, time, sandbox, session, gate, action, target, decision, decider AS \"by\","
                            "  detail, count, hash FROM audit"
                            " WHERE owner = :owner AND seq > :after AND seq <= :until"
                            "  AND (:sandbox IS NULL OR sandbox = :sandbox) AND (NOT :denied OR decision = 'deny')"
                            " ORDER BY seq LIMIT :limit",
                            json_pack("{sI sI sI ss? sb si}", "owner", (json_int_t)query->owner, "after",
                                      (json_int_t)query->after, "until", (json_int_t)query->until, "sandbox",
                                      query->sandbox, "denied", query->denied, "limit", query->limit),
                            rows, error);
}
