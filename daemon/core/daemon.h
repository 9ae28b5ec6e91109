/* The state that all of core shares. In core, "waits" marks a function that must be called from a task. */
#pragma once

#include "daemon/core/config.h"
#include "daemon/core/seal.h"
#include "daemon/core/task.h"
#include "daemon/store/store.h"

typedef struct Sandbox Sandbox;

typedef struct Daemon {
        struct event_base *base;
        const Config *config;
        Host *host;
        Store *store;

        TAILQ_HEAD(, Sandbox) sandboxes;
        LIST_HEAD(, Subscriber) subscribers;
        struct ImageBuild *build;
        TAILQ_HEAD(, Secret) secrets;
        SealKey seal_key;
        json_t *owner_rules; /* by uid: the rules for all of an owner's sandboxes */
        json_t *denied;      /* the administrator's deny rules, parsed; NULL after a reload */
        struct Trust *trust;
        struct Reloader *reloader;
        LIST_HEAD(, Broker) brokers;
        LIST_HEAD(, Monitor) monitors; /* of the sandboxes that have needed theirs */
        struct Spare *spare;
        bool spare_is_barred; /* by sbxd's command line, or since it is ending */
        bool kvm_is_broken;   /* it was offered, but a guest answered only under emulation */
        bool kvm_works;       /* a guest has answered under it */
} Daemon;

/* Who asked for something, and where to tell them how it is going. */
typedef struct Caller {
        const Owner *owner;
        RpcCall *progress; /* NULL if they did not ask */
} Caller;

void caller_progress(const Caller *caller, const char *format, ...) PRINTF_LIKE(2, 3);

/* Waits until what was stored would survive a power cut. */
int daemon_sync(Daemon *daemon, Error *error);

/* Gets the events of one owner. `deliver` must not unsubscribe anybody. */
typedef struct Subscriber {
        LIST_ENTRY(Subscriber) link;
        uid_t owner;
        bool subscribed;
        void (*deliver)(struct Subscriber *subscriber, json_t *event);
} Subscriber;

extern const char *const event_types[];

void events_subscribe(Daemon *daemon, Subscriber *subscriber);
void events_unsubscribe(Subscriber *subscriber);
/* Takes over `members`, which may be NULL. */
void events_emit(Daemon *daemon, uid_t owner, const char *sandbox, const char *type, json_t *members);

json_t *json_time(uint64_t realtime_ms); /* null for 0 */
