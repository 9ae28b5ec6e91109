/* What server.c, which keeps the calls, and methods.c, which gives them meaning, share. */
#pragma once

#include "proto/mcp/server.h"

typedef struct McpBatch McpBatch;

struct McpCall {
        TAILQ_ENTRY(McpCall) link;
        McpServer *server;
        McpBatch *batch;
        json_t *id, *params;
        bool stateless; /* it named its own revision */
        bool cacheable, subscription;
        bool hears_of_tools; /* a subscription to changes of the list */
        double progress;     /* the last that was sent */
        void (*on_cancel)(void *userdata);
        void *cancel_userdata;
};

struct McpServer {
        const McpServerSpec *spec;
        void *userdata;
        char *revision; /* that of the handshake; NULL before it */
        TAILQ_HEAD(, McpCall) calls;
        size_t n_calls;
};

/* Each takes over its last argument. `data` may be NULL. */
void mcp_server_notify(McpServer *server, const char *method, json_t *params);
void mcp_call_fail_with(McpCall *call, McpErrorCode code, const char *message, json_t *data);

void mcp_call_run(McpCall *call, const char *method);
/* Adds the members that a result needs in the call's revision. */
void mcp_result_complete(const McpCall *call, json_t *result);
/* Rewrites what a revision with a handshake lacks, in a result or a list of tools. */
void mcp_result_convert(const char *revision, json_t *result);
