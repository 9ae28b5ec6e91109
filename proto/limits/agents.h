/* Rows of the table in proto/limits.h. */
#pragma once

#define AGENT_LIMITS(X)
