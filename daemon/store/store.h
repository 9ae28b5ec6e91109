/* What sbxd remembers, in SQLite. A row travels as a JSON object whose keys are the columns in migrations.c.
 *
 * Everything here runs on the loop, except store_sync(). A commit survives the end of sbxd at once, and a power cut
 * once store_sync() has returned. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "proto/error.h"

typedef struct Store Store;

/* Creates or migrates the database. A damaged, outdated or newer one is an error, and is left as it is. So is a missing
 * one, if `disks` is not NULL: that is the folder of sandboxes' disks, if it has any. */
int store_open(const char *path, const char *disks, Store **store, Error *error);
void store_close(Store *store);

/* These three in turn: the last only if store_sync() succeeds, with the number that the first gave. */
uint64_t store_flush_begin(Store *store);
int store_sync(Store *store, Error *error);
void store_flush_end(Store *store, uint64_t flush);

/* The *_put() functions insert or replace, and take over `row`. The *_list() functions give an array. */
int store_sandbox_put(Store *store, json_t *row, Error *error);
int store_sandbox_delete(Store *store, const char *id, Error *error); /* with all that belongs to it */
int store_sandbox_list(Store *store, json_t **rows, Error *error);

int store_machine_put(Store *store, json_t *row, Error *error);
int store_machine_delete(Store *store, const char *sandbox, Error *error);
int store_machine_get(Store *store, const char *sandbox, json_t **row, Error *error); /* NULL if there is none */

int store_grant_put(Store *store, json_t *row, Error *error);
int store_grant_delete(Store *store, const char *id, Error *error);
int store_grant_list(Store *store, const char *sandbox, json_t **rows, Error *error);

/* Of a stored session, only the state, the status and the end change. Also forgets all but the newest `keep` ended
 * sessions of that sandbox. */
int store_session_put(Store *store, json_t *row, unsigned keep, Error *error);
int store_session_list(Store *store, const char *sandbox, json_t **rows, Error *error);

int store_network_put(Store *store, json_t *row, Error *error);
int store_network_get(Store *store, const char *sandbox, json_t **row, Error *error); /* NULL if there is none */
int store_owner_rules_put(Store *store, json_t *row, Error *error);
int store_owner_rules_list(Store *store, json_t **rows, Error *error);

int store_secret_put(Store *store, json_t *row, Error *error);
int store_secret_delete(Store *store, const char *id, Error *error);
int store_secret_list(Store *store, json_t **rows, Error *error);

#define AUDIT_HASH_SIZE 65

/* The two ends of one owner's chain. */
typedef struct AuditHead {
        uint64_t pruned_seq; /* the last row that was pruned, or 0 */
        char pruned_hash[AUDIT_HASH_SIZE];
        uint64_t last_seq;
        char last_hash[AUDIT_HASH_SIZE];
        uint64_t bytes; /* of the rows between them */
} AuditHead;

typedef struct AuditQuery {
        uid_t owner;
        uint64_t after;      /* only rows with a greater seq */
        const char *sandbox; /* NULL for all */
        bool denied;
        unsigned limit;
} AuditQuery;

int store_audit_head(Store *store, uid_t owner, AuditHead *head, Error *error);
/* Appends the row to the chain whose present head is `before`, moves the head, and prunes old rows beyond `max_bytes`,
 * in one transaction. */
int store_audit_append(Store *store, uid_t owner, const AuditHead *before, json_t *row, uint64_t max_bytes,
                       Error *error);
/* Oldest first. Each row also has `bytes`, its size as JSON. The time taken depends only on how many are found. */
int store_audit_list(Store *store, const AuditQuery *query, json_t **rows, Error *error);
/* Raises query->after so that at most `count` rows match. */
int store_audit_skip_to_last(Store *store, AuditQuery *query, unsigned count, Error *error);
