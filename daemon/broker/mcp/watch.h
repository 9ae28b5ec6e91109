/* Waits until a server's tools are not what was last listed. */
#pragma once

#include "daemon/broker/mcp/instance.h"

/* It starts no program, and sits out every failure but a refused token. */
int tools_watch(Instance *instance, Caller *caller, Error *error);
