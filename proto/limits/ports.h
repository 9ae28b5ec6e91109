/* Rows of the table in proto/limits.h. */
#pragma once

#define PORT_LIMITS(X)
