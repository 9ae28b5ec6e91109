/* sbx-gate, the host's end of one sandbox: the only process that parses what its guest sends. */
#pragma once

#include "proto/channel/channel.h"
#include "proto/rpc.h"

typedef struct Attachment Attachment;
typedef struct Consent Consent;
typedef struct Credentials Credentials;
typedef struct Meters Meters;
typedef struct Network Network;
typedef struct Policy Policy;
typedef struct Question Question;
typedef struct Reports Reports;

typedef struct Gate {
        struct event_base *base;

        RpcPeer *daemon;   /* NULL while sbxd is away */
        bool daemon_ready; /* it has said hello */

        Channel *channel;
        RpcCall *connecting;    /* channel.connect, until the handshake is done */
        RpcPeer *guest;         /* NULL while the channel is down */
        uint64_t paid_until_ms; /* when the guest's messages so far would be due, at the allowed rate */
        struct event *resume;

        TAILQ_HEAD(, Question) questions;
        size_t n_questions;
        size_t n_attachments;

        Policy *policy; /* NULL until sbxd has sent one. policy.set replaces it: keep no pointer into it. */
        Reports *reports;
        Network *network;
        Credentials *credentials; /* belongs to credentials/, which makes it when it first needs it */
        Meters *meters;           /* NULL until sbxd has sent monitor.set */
        LIST_HEAD(, Consent) consents;
} Gate;

/* daemon.c: what sbxd may ask. Takes over `fd`, in place of any earlier connection. */
void daemon_accept(Gate *gate, int fd);

/* guest.c: the channel, and what the guest may ask. Takes over `fd`, and answers `call`. */
void guest_connect(Gate *gate, int fd, RpcCall *call);
int guest_check_connected(const Gate *gate, Error *error);

/* question.c: a guest's call on its way to sbxd. A `patient` one waits while sbxd is away. */
int question_ask(Gate *gate, RpcCall *call, bool patient, Error *error);
void questions_send(Gate *gate);

/* attachment.c: a client's frames. Takes over `fd`, and reports any failure there. */
void attachment_start(Gate *gate, int fd, const json_t *header, bool read_only);
/* The same for a client that the caller counts. Unless it returns NULL, `left` runs once the attachment is gone. */
Attachment *attachment_start_apart(Gate *gate, int fd, const json_t *header, void (*left)(void *), void *userdata);
/* Ends one of those at once, without `left`. Accepts NULL. */
void attachment_cut(Attachment *attachment);
