/* The rows of the audit log. core/audit.c gives them their meaning and their hashes. */
#include <stdio.h>

#include "daemon/store/database.h"
#include "proto/schema.h"

#define PRUNE_ROWS 64
#define ROW_BYTES_MIN 128 /* its keys and its hash alone take more */

static void hash_copy(char hash[AUDIT_HASH_SIZE], const char *text) {
        snprintf(hash, AUDIT_HASH_SIZE, "%s", text ? text : "");
}

int store_audit_head(Store *store, uid_t owner, AuditHead *head, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "SELECT * FROM audit_heads WHERE owner = :owner",
                             json_pack("{sI}", "owner", (json_int_t)owner), &rows, error);
        if (r < 0)
                return r;
        const json_t *row = json_array_get(rows, 0);
        head->pruned_seq = json_get_uint(row, "pruned_seq");
        head->last_seq = json_get_uint(row, "last_seq");
        head->bytes = json_get_uint(row, "bytes");
        hash_copy(head->pruned_hash, json_get_string(row, "pruned_hash"));
        hash_copy(head->last_hash, json_get_string(row, "last_hash"));
        return 0;
}

static json_t *head_values(uid_t owner, const AuditHead *head) {
        return json_pack("{sI sI ss sI ss sI}", "owner", (json_int_t)owner, "pruned_seq", (json_int_t)head->pruned_seq,
                         "pruned_hash", head->pruned_hash, "last_seq", (json_int_t)head->last_seq, "last_hash",
                         head->last_hash, "bytes", (json_int_t)head->bytes);
}

/* Drops one bounded batch of the oldest rows, never the newest. Each append does, so the log soon fits again. */
static int prune(Store *store, uid_t owner, AuditHead *head, uint64_t max_bytes, Error *error) {
        uint64_t enough = MIN((head->bytes - max_bytes) / ROW_BYTES_MIN + 1, PRUNE_ROWS);
        json_auto_t *rows = NULL;
        int r = database_run(store,
                             "SELECT seq, hash, bytes FROM audit WHERE owner = :owner AND seq < :last_seq"
                             " ORDER BY seq LIMIT :limit",
                             json_pack("{sI sI sI}", "owner", (json_int_t)owner, "last_seq", (json_int_t)head->last_seq,
                                       "limit", (json_int_t)enough),
                             &rows, error);
        if (r < 0)
                return r;

        for (size_t i = 0; i < json_array_size(rows) && head->bytes > max_bytes; i++) {
                const json_t *row = json_array_get(rows, i);
                head->bytes -= MIN(head->bytes, json_get_uint(row, "bytes"));
                head->pruned_seq = json_get_uint(row, "seq");
                hash_copy(head->pruned_hash, json_get_string(row, "hash"));
        }
        return database_run(store, "DELETE FROM audit WHERE owner = :owner AND seq <= :seq",
                            json_pack("{sI sI}", "owner", (json_int_t)owner, "seq", (json_int_t)head->pruned_seq), NULL,
                            error);
}

static int append(Store *store, uid_t owner, AuditHead head, json_t *row, uint64_t max_bytes, Error *error) {
        uint64_t bytes = json_dumpb(row, NULL, 0, JSON_COMPACT);
        json_t *values = json_copy(row);
        json_object_set_new(values, "owner", json_integer(owner));
        json_object_set_new(values, "bytes", json_integer((json_int_t)bytes));
        int r = database_run(store,
                             "INSERT INTO audit (owner, seq, time, sandbox, session, gate, action, target, decision,"
                             "  decider, detail, count, hash, bytes)"
                             " VALUES (:owner, :seq, :time, :sandbox, :session, :gate, :action, :target, :decision,"
                             "  :by, :detail, :count, :hash, :bytes)",
                             values, NULL, error);
        if (r < 0)
                return r;

        head.last_seq = json_get_uint(row, "seq");
        hash_copy(head.last_hash, json_get_string(row, "hash"));
        head.bytes += bytes;
        r = head.bytes > max_bytes ? prune(store, owner, &head, max_bytes, error) : 0;
        if (r < 0)
                return r;
        return database_run(store,
                            "REPLACE INTO audit_heads (owner, pruned_seq, pruned_hash, last_seq, last_hash, bytes)"
                            " VALUES (:owner, :pruned_seq, :pruned_hash, :last_seq, :last_hash, :bytes)",
                            head_values(owner, &head), NULL, error);
}

int store_audit_append(Store *store, uid_t owner, const AuditHead *before, json_t *row, uint64_t max_bytes,
                       Error *error) {
        int r = database_begin(store, error);
        if (r < 0)
                return r;
        return database_end(store, append(store, owner, *before, row, max_bytes, error), error);
}

/* SQLite picks an index as it prepares a statement, so each filter has a statement of its own. */
#define MATCHING(head, filter, tail) head " FROM audit WHERE owner = :owner AND seq > :after" filter tail
#define DENIED " AND decision = 'deny'"
#define OF_SANDBOX " AND sandbox = :sandbox"
#define FOR_EACH_FILTER(head, tail)                                                               \
        MATCHING(head, "", tail), MATCHING(head, DENIED, tail), MATCHING(head, OF_SANDBOX, tail), \
                MATCHING(head, OF_SANDBOX DENIED, tail)

static int query_run(Store *store, const char *const *statements, const AuditQuery *query, unsigned number,
                     json_t **rows, Error *error) {
        return database_run(store, statements[(query->sandbox ? 2 : 0) + query->denied],
                            json_pack("{sI sI ss? sI}", "owner", (json_int_t)query->owner, "after",
                                      (json_int_t)query->after, "sandbox", query->sandbox, "number",
                                      (json_int_t)number),
                            rows, error);
}

int store_audit_list(Store *store, const AuditQuery *query, json_t **rows, Error *error) {
        static const char *const statements[] = {
                FOR_EACH_FILTER("SELECT seq, time, sandbox, session, gate, action, target, decision, decider AS \"by\","
                                "  detail, count, hash, bytes",
                                " ORDER BY seq LIMIT :number"),
        };
        return query_run(store, statements, query, query->limit, rows, error);
}

int store_audit_skip_to_last(Store *store, AuditQuery *query, unsigned count, Error *error) {
        static const char *const statements[] = {
                FOR_EACH_FILTER("SELECT seq", " ORDER BY seq DESC LIMIT 1 OFFSET :number"),
        };
        json_auto_t *rows = NULL;
        int r = query_run(store, statements, query, count, &rows, error);
        if (json_array_size(rows) > 0)
                query->after = json_get_uint(json_array_get(rows, 0), "seq");
        return r;
}
