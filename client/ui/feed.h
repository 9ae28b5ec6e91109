/* The dashboard's copy of what sbxd knows. It never waits for sbxd, and connects again when sbxd has been away.
 *
 * An event only says what to ask for again, so nothing is missed or applied twice. */
#pragma once

#include "client/link.h"

typedef enum Topic {
        TOPIC_REQUESTS,
        TOPIC_SANDBOXES,
        TOPIC_DETAIL,
        TOPIC_LOG,
        TOPIC_COUNT,
} Topic;

typedef struct Query {
        bool stale;
        json_int_t id; /* of the call that is outstanding, or 0 */
        uint64_t asked_at;
} Query;

typedef struct Feed {
        Link *link;  /* borrowed */
        bool loaded; /* the sandboxes have been listed on this connection */
        json_t *sandboxes, *requests, *log;
        char *selected; /* the name of a listed sandbox, or of one that is about to be; NULL if there is none */
        json_t *detail;
        bool has_new_request; /* for the caller to clear */
        Error problem;        /* why the copy is out of date, if `code` is set */

        Query queries[TOPIC_COUNT];
        uint64_t reconnect_at, refresh_at;
        bool seeking;                 /* the log's end */
        uint64_t log_after, log_past; /* it has rows after the first, and none after the second unless that is 0 */
} Feed;

void feed_start(Feed *feed, Link *link);
void feed_clear(Feed *feed);
/* Call it when link->fd is readable, and at feed_deadline(). */
void feed_update(Feed *feed, bool readable);
uint64_t feed_deadline(const Feed *feed);
/* Whether sbxd is connected, but has let a call wait for several seconds. */
bool feed_is_stuck(const Feed *feed);

void feed_select(Feed *feed, const char *name);
size_t feed_position(const Feed *feed); /* of the selected sandbox */
/* The selected sandbox as sandbox.get describes it, or NULL while that is not known. */
const json_t *feed_detail(const Feed *feed);
json_t *feed_request(const Feed *feed, const char *id);
