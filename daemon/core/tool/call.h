/* A guest's call of a tool: judged, perhaps put to the user, recorded, and only then made. */
#pragma once

#include "daemon/core/machine.h"

typedef struct ToolCall {
        const char *id, *name; /* of its job, and as the agent sees the tool */
        GuestText arguments;
        uint64_t session;
} ToolCall;

/* Waits until the guest has fetched the result. -ENOENT is for a name that is no tool of this sandbox's. */
int tool_call(Machine *machine, const ToolCall *call, Error *error);
