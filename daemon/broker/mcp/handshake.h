/* Starts or reaches a server, and finds out which revision it speaks. We declare no capabilities. */
#pragma once

#include "daemon/broker/mcp/session.h"

int handshake(Caller *caller, Session **session, Error *error);
