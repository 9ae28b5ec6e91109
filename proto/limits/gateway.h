/* Rows of the table in proto/limits.h. */
#pragma once

#define GATEWAY_LIMITS(X)
