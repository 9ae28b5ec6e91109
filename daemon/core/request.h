/* Requests: questions from a sandbox that wait for its owner. Every kind shares one queue, one set of limits and one
 * way of being answered. The first answer wins, and silence means no. */
#pragma once

#include "daemon/core/sandbox.h"

typedef struct Request Request;

typedef struct Answer {
        const Owner *owner;
        bool allow, read_only, keep, always, force, lan;
} Answer;

typedef struct RequestKind {
        const char *name; /* also its gate in the audit log */
        /* Waits. Records and carries out an approval, and gives what both the user and the guest are told. After a
         * failure the request goes on waiting. */
        int (*approve)(Request *request, const Answer *answer, json_t **result, Error *error);
        /* The members that clients see beyond the common ones. */
        json_t *(*describe)(const Request *request);
        void (*free_details)(void *details);
        /* Optional, and waits. The user has said no, and the request is closed. */
        void (*denied)(Request *request);
        bool never_merged; /* an approval is for one caller */
} RequestKind;

/* Two questions are merged if all but their reasons are equal, unless their kind forbids it. */
typedef struct Question {
        const RequestKind *kind;
        uint64_t session;
        const char *asked;
        const char *access; /* a constant, such as "read-only" */
        GuestText reason;
} Question;

struct Request {
        TAILQ_ENTRY(Request) link;
        Sandbox *sandbox;
        const RequestKind *kind;
        void *details;
        unsigned references, waiters;

        char id[7];
        uint64_t session;
        char *asked;
        char *target; /* what `asked` means on the host; NULL until it is put to the user */
        const char *access;
        GuestText reason;
        uint64_t created_ms, expires_ms;
        struct event *expiry;

        bool answering, closed;
        json_t *result; /* if it was approved */
};

/* Joins an equal request, or opens one within the limits. If *fresh, the caller must go on to request_announce() or
 * request_settle(). Either way the caller is now one of its waiters, until request_leave(). */
int request_enter(Sandbox *sandbox, const Question *question, Request **request, bool *fresh, Error *error);
/* Puts it to the user. */
void request_announce(Request *request, const char *target);
/* Closes it without asking. Takes over `result`, which is NULL for no. */
void request_settle(Request *request, json_t *result);
/* Waits until it is closed, or the task is cancelled. Returns its result, borrowed, or NULL for no. */
json_t *request_await(Request *request);
/* The last waiter to leave withdraws it. */
void request_leave(Request *request);
DEFINE_SCOPED(Request, request_leave);

/* Waits. */
int request_answer(Daemon *daemon, const char *id, const Answer *answer, json_t **result, Error *error);
/* Those of one session, or all for 0. */
void requests_withdraw(Sandbox *sandbox, uint64_t session);
size_t requests_waiting(const Sandbox *sandbox);
/* Oldest first. `sandbox` may be NULL for all of the owner's. */
json_t *request_list(Daemon *daemon, uid_t owner, const Sandbox *sandbox);
