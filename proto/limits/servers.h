/* Rows of the table in proto/limits.h. */
#pragma once

#define SERVER_LIMITS(X)
