/* Starts, finds and ends each user's sbx-broker. Its socket and record are in STATE/brokers, which only root enters. */
#pragma once

#include "daemon/host/host.h"

/* Kills the one that is there, if any. */
int broker_start(Host *host, const Owner *owner, Error *error);
/* A connection to it. Does not block. -ECONNREFUSED if there is none. */
int broker_connect(Host *host, uid_t uid, Error *error);
/* Has it end its commands and leave. Its socket is gone on return. */
void broker_stop(Host *host, uid_t uid);
/* What it said when it could not start. Never NULL. */
char *broker_last_words(Host *host, uid_t uid);
/* Calls `found` with each user who has, or had, one. */
void broker_each(Host *host, void (*found)(uid_t uid, void *userdata), void *userdata);
