/* The server's side of the Model Context Protocol, for tools only, in every revision of revision.h. It does no I/O and
 * knows no tool: its owner feeds it messages, carries its output, and lists and runs the tools.
 *
 * MCP is JSON-RPC, but an RpcPeer does not fit it: parameters are open to extension, errors have codes and data of
 * their own, and a cancelled call must get no answer. */
#pragma once

#include <jansson.h>

#include "proto/error.h"
#include "proto/mcp/revision.h"

typedef struct McpServer McpServer;
typedef struct McpCall McpCall;

/* Each handler owes one mcp_call_reply() or mcp_call_fail(). One that answers later must use mcp_call_on_cancel(). Its
 * arguments live as long as the call. No callback may free the server. */
typedef struct McpServerSpec {
        const char *name;
        const char *instructions; /* for the model */
        void (*send)(const json_t *message, void *userdata);
        /* `cursor` is NULL for the first page. The result is {tools, nextCursor?}. */
        void (*list_tools)(McpCall *call, const char *cursor, void *userdata);
        /* `arguments` is an object. */
        void (*call_tool)(McpCall *call, const char *name, const json_t *arguments, void *userdata);
} McpServerSpec;

/* `spec` must outlive the server. */
McpServer *mcp_server_new(const McpServerSpec *spec, void *userdata);
/* Cancels the calls that are open. */
void mcp_server_free(McpServer *server);
/* Handles one message or batch. */
void mcp_server_receive(McpServer *server, const char *text, size_t size);
/* Answers a message that the transport could not deliver, such as one that is too long. */
void mcp_server_refuse(McpServer *server, const char *why);
/* Tells the client in the way of its revision. */
void mcp_server_tools_changed(McpServer *server);
/* Whether a call awaits its answer. Subscriptions, which have none, do not count. */
bool mcp_server_is_busy(const McpServer *server);

/* These end the call and free it. mcp_call_reply() takes over `result`, and fits it to the call's revision. */
void mcp_call_reply(McpCall *call, json_t *result);
void mcp_call_fail(McpCall *call, McpErrorCode code, const char *format, ...) PRINTF_LIKE(3, 4);
/* The result of a tool, for the model to read. Unlike a protocol error, a failure given so always reaches the model. */
void mcp_call_reply_text(McpCall *call, bool failed, const char *text);
void mcp_call_reply_error(McpCall *call, const Error *error);

/* Sends nothing unless the client asked for progress and `progress` has grown. `total` is 0 if it is unknown. */
void mcp_call_progress(McpCall *call, double progress, double total, const char *message);
/* `cancelled` runs if the client cancels the call or the server is freed. No answer is owed then: the call is gone. */
void mcp_call_on_cancel(McpCall *call, void (*cancelled)(void *userdata), void *userdata);
