#include "daemon/core/audit.h"

#include <inttypes.h>
#include <openssl/sha.h>
#include <string.h>

#include "daemon/core/monitor/monitor.h"
#include "daemon/core/remedy.h"
#include "daemon/core/sandbox.h"
#include "daemon/core/session.h"
#include "proto/limits.h"
#include "proto/log.h"

#define COUNT_WINDOW_MS 5000
#define COUNTS_MAX ((size_t)LIMIT_AUDIT_COUNTS)
#define ROWS_BURST_MS 10000
#define VERIFY_ROWS 200    /* in one turn of the loop */
#define PUBLISHED_BYTES 32 /* what row_publish() adds, but for the remedy itself */

/* The stored format: SHA-256 of the compact JSON array of the previous hash and these members. */
static void row_hash(const char *previous, const json_t *row, char hash[AUDIT_HASH_SIZE]) {
        static const char *const members[] = { "seq",    "time",     "sandbox", "session", "gate", "action",
                                               "target", "decision", "by",      "detail",  "count" };
        json_auto_t *values = json_pack("[s]", previous);
        for (size_t i = 0; i < N_ELEMENTS(members); i++)
                json_array_append(values, json_object_get(row, members[i]));

        scoped_free char *text = must(json_dumps(values, JSON_COMPACT));
        uint8_t digest[SHA256_DIGEST_LENGTH];
        SHA256((const uint8_t *)text, strlen(text), digest);
        hex_encode(digest, sizeof(digest), hash);
}

static json_t *row_publish(json_t *row) {
        scoped_free char *remedy = NULL;
        if (streq(json_get_string(row, "gate"), "network") && streq(json_get_string(row, "decision"), "deny"))
                remedy = remedy_command(json_get_string(row, "sandbox"), json_get_string(row, "action"),
                                        json_get_string(row, "target"), json_get_string(row, "by"),
                                        json_get_string(row, "detail"));
        json_object_set_new(row, "time", json_time(json_get_uint(row, "time")));
        json_object_set_new(row, "remedy", remedy ? json_string(remedy) : json_null());
        return row;
}

static json_t *json_any_text(const char *text) {
        scoped_free char *copy = xstrdup(text ? text : "");
        text_make_utf8(copy);
        return json_string(copy);
}

static json_t *row_new(const char *sandbox, const AuditEntry *entry, uint64_t count) {
        return must(json_pack("{si si ss? so ss ss so ss so so sI}", "seq", 0, "time", 0, "sandbox", sandbox, "session",
                              json_session_id(entry->session), "gate", entry->gate, "action", entry->action, "target",
                              json_any_text(entry->target ? entry->target : sandbox), "decision", entry->decision, "by",
                              json_any_text(entry->by), "detail", json_any_text(entry->detail), "count",
                              (json_int_t)count));
}

static int row_append(Daemon *daemon, uid_t owner, json_t *row, Error *error) {
        AuditHead head;
        int r = store_audit_head(daemon->store, owner, &head, error);
        if (r < 0)
                return r;

        char hash[AUDIT_HASH_SIZE];
        json_object_set_new(row, "seq", json_integer((json_int_t)head.last_seq + 1));
        json_object_set_new(row, "time", json_integer((json_int_t)now_realtime_ms()));
        row_hash(head.last_hash, row, hash);
        json_object_set_new(row, "hash", json_string(hash));
        r = store_audit_append(daemon->store, owner, &head, row, daemon->config->audit_bytes, error);
        if (r < 0)
                return r;

        events_emit(daemon, owner, json_get_string(row, "sandbox"), "audit",
                    json_pack("{sO}", "row", row_publish(row)));
        return 0;
}

static int row_record(Daemon *daemon, uid_t owner, json_t *row, Error *error) {
        Error failure;
        if (row_append(daemon, owner, row, &failure) == 0)
                return 0;
        error_prefix(&failure, "cannot write the audit log");
        if (!error)
                log_error("%s (lost: %s of %s)", failure.message, json_get_string(row, "action"),
                          json_get_string(row, "target"));
        return error_copy(error, &failure);
}

int audit_record_for(Daemon *daemon, uid_t owner, const char *sandbox, const AuditEntry *entry, Error *error) {
        json_auto_t *row = row_new(sandbox, entry, 1);
        return row_record(daemon, owner, row, error);
}

int audit_record(Sandbox *sandbox, const AuditEntry *entry, Error *error) {
        return audit_record_for(sandbox->daemon, sandbox->owner, sandbox->name, entry, error);
}

void audit_flush_counts(Sandbox *sandbox) {
        json_auto_t *counts = ptr_move(&sandbox->audit_counts);
        event_clear(&sandbox->audit_timer);

        const char *key;
        json_t *row;
        json_object_foreach(counts, key, row)
                if (json_get_uint(row, "count") > 0)
                        row_record(sandbox->daemon, sandbox->owner, row, NULL);
}

static void on_window_end(evutil_socket_t fd, short what, void *userdata) {
        audit_flush_counts(userdata);
}

static int record_counted(Sandbox *sandbox, const AuditEntry *entry, uint64_t count, Error *error) {
        json_auto_t *row = row_new(sandbox->name, entry, count);
        return row_record(sandbox->daemon, sandbox->owner, row, error);
}

/* Texts that a guest has a say in come with their lengths, so that none can pass for a part of the next. */
static char *count_key(const Sandbox *sandbox, const AuditEntry *entry) {
        const char *target = entry->target ? entry->target : sandbox->name, *by = entry->by ? entry->by : "";
        return xasprintf("%" PRIu64 " %s/%s/%s %zu:%s%zu:%s%s", entry->session, entry->gate, entry->action,
                         entry->decision, strlen(target), target, strlen(by), by, entry->detail ? entry->detail : "");
}

/* Adds to the open count of equal entries, or records this one and opens a count. Returns 1 if `room` are open. */
static int count_add(Sandbox *sandbox, const AuditEntry *entry, uint64_t count, size_t room, Error *error) {
        if (!sandbox->audit_counts) {
                sandbox->audit_counts = json_object();
                sandbox->audit_timer = must(evtimer_new(sandbox->daemon->base, on_window_end, sandbox));
                timer_arm(sandbox->audit_timer, COUNT_WINDOW_MS);
        }

        scoped_free char *key = count_key(sandbox, entry);
        json_t *open = json_object_get(sandbox->audit_counts, key);
        if (open) {
                json_t *sum = json_object_get(open, "count");
                json_integer_set(sum, json_integer_value(sum) + (json_int_t)count);
                return 0;
        }
        if (json_object_size(sandbox->audit_counts) >= room)
                return 1;

        int r = record_counted(sandbox, entry, count, error);
        if (r == 0)
                json_object_set_new_nocheck(sandbox->audit_counts, key, row_new(sandbox->name, entry, 0));
        return r;
}

/* Where there are too many different entries, the details go first. Only refusals then lose their targets too. */
static int count_coarsely(Sandbox *sandbox, const AuditEntry *entry, uint64_t count, Error *error) {
        AuditEntry coarse = *entry;
        int r = count_add(sandbox, &coarse, count, COUNTS_MAX, error);
        coarse.detail = "too many to list one by one";
        if (r == 1)
                r = count_add(sandbox, &coarse, count, 2 * COUNTS_MAX, error);
        if (r != 1)
                return r;
        if (streq(entry->decision, "allow"))
                return record_counted(sandbox, entry, count, error);
        coarse = (AuditEntry){ entry->gate, "refuse", "(many)", "deny", "policy", coarse.detail };
        return count_add(sandbox, &coarse, count, SIZE_MAX, error);
}

void audit_count(Sandbox *sandbox, const AuditEntry *entry) {
        count_coarsely(sandbox, entry, 1, NULL);
        monitor_observe(sandbox, entry, 1);
}

static int record_within_budget(Sandbox *sandbox, const AuditEntry *entry, uint64_t count, Error *error) {
        uint64_t now = now_monotonic_ms();
        uint64_t paid_until = MAX(sandbox->rows_paid_until, now) + 1000 / LIMIT_AUDIT_ROWS_PER_SECOND;
        if (paid_until > now + ROWS_BURST_MS)
                return count_coarsely(sandbox, entry, count, error);
        sandbox->rows_paid_until = paid_until;
        return record_counted(sandbox, entry, count, error);
}

int audit_record_many(Sandbox *sandbox, const AuditEntry *entry, uint64_t count, Error *error) {
        int r = record_within_budget(sandbox, entry, count, error);
        if (r == 0)
                monitor_observe(sandbox, entry, count);
        return r;
}

int audit_list(Daemon *daemon, const AuditQuery *wanted, unsigned last, json_t **page, Error *error) {
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == wanted->owner && wanted->after == 0)
                        audit_flush_counts(sandbox);

        AuditHead head;
        int r = store_audit_head(daemon->store, wanted->owner, &head, error);
        if (r < 0)
                return r;

        AuditQuery query = *wanted;
        query.after = MAX(query.after, head.pruned_seq);
        json_auto_t *found = NULL;
        r = last ? store_audit_skip_to_last(daemon->store, &query, last, error) : 0;
        if (r == 0)
                r = store_audit_list(daemon->store, &query, &found, error);
        if (r < 0)
                return r;

        json_t *rows = json_array();
        uint64_t reached = head.last_seq;
        for (size_t i = 0, bytes = 0; i < json_array_size(found); i++) {
                json_t *row = row_publish(json_array_get(found, i));
                bytes += json_get_uint(row, "bytes") + PUBLISHED_BYTES +
                         json_string_length(json_object_get(row, "remedy"));
                json_object_del(row, "bytes");
                json_array_append(rows, row);
                if (bytes > LIMIT_AUDIT_PAGE_BYTES || i + 1 == query.limit) {
                        reached = json_get_uint(row, "seq");
                        break;
                }
        }
        *page = json_pack("{so sI so}", "rows", rows, "pruned", (json_int_t)head.pruned_seq, "next",
                          reached < head.last_seq ? json_integer((json_int_t)reached) : json_null());
        return 0;
}

typedef struct Walk {
        LIST_ENTRY(Walk) link;
        uid_t owner;
        uint64_t seq, rows;
        char hash[AUDIT_HASH_SIZE];
} Walk;

/* At most one for each owner, so that asking many times at once takes no more of the loop. */
static LIST_HEAD(, Walk) walks;
static Condition walk_ended;

static bool is_walking(uid_t owner) {
        const Walk *walk;
        LIST_FOREACH(walk, &walks, link)
                if (walk->owner == owner)
                        return true;
        return false;
}

static int refuse_row(Error *error, uint64_t seq, const char *fault) {
        return error_set(error, EIO, "Something other than sbxd wrote to its database. The rows before this one hold.",
                         "the audit log was altered: row %" PRIu64 " %s", seq, fault);
}

static int walk_rows(Walk *walk, const json_t *rows, Error *error) {
        for (size_t i = 0; i < json_array_size(rows); i++, walk->rows++) {
                const json_t *row = json_array_get(rows, i);
                if (json_get_uint(row, "seq") != ++walk->seq)
                        return refuse_row(error, walk->seq, "is missing");
                row_hash(walk->hash, row, walk->hash);
                if (!streq(walk->hash, json_get_string(row, "hash")))
                        return refuse_row(error, walk->seq, "was changed or moved");
        }
        return 0;
}

/* Each turn reads the head anew, since rows are added and pruned in between. */
static int walk_log(Store *store, Walk *walk, Error *error) {
        AuditQuery query = { .owner = walk->owner, .limit = VERIFY_ROWS };
        AuditHead head;

        for (bool more = true; more;) {
                task_yield();
                if (task_is_cancelled())
                        return error_set(error, ECANCELED, NULL, "the check was cancelled");
                int r = store_audit_head(store, walk->owner, &head, error);
                if (r < 0)
                        return r;
                if (walk->seq < head.pruned_seq) {
                        walk->seq = head.pruned_seq;
                        walk->rows = 0;
                        memcpy(walk->hash, head.pruned_hash, sizeof(walk->hash));
                }

                json_auto_t *rows = NULL;
                query.after = walk->seq;
                if (store_audit_list(store, &query, &rows, error) < 0) {
                        if (query.limit == 1)
                                return error_prefix(error, "row %" PRIu64 " of the audit log cannot be read",
                                                    walk->seq + 1);
                        query.limit = 1; /* to find the row */
                        continue;
                }
                r = walk_rows(walk, rows, error);
                if (r < 0)
                        return r;
                more = json_array_size(rows) == query.limit;
        }

        if (walk->seq < head.last_seq)
                return refuse_row(error, walk->seq + 1, "is missing");
        if (walk->seq > head.last_seq || !streq(walk->hash, head.last_hash))
                return refuse_row(error, walk->seq, "is not the last row that sbxd wrote");
        return 0;
}

int audit_verify(Daemon *daemon, uid_t owner, json_t **summary, Error *error) {
        while (is_walking(owner)) {
                if (task_is_cancelled())
                        return error_set(error, ECANCELED, NULL, "the check was cancelled");
                task_wait(&walk_ended, 0);
        }

        Walk walk = { .owner = owner };
        LIST_INSERT_HEAD(&walks, &walk, link);
        int r = walk_log(daemon->store, &walk, error);
        LIST_REMOVE(&walk, link);
        condition_wake(&walk_ended);
        if (r == 0)
                *summary = json_pack("{sI sI sI ss}", "rows", (json_int_t)walk.rows, "first",
                                     (json_int_t)(walk.rows ? walk.seq - walk.rows + 1 : 0), "last",
                                     (json_int_t)walk.seq, "hash", walk.hash);
        return r;
}
