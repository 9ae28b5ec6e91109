/* Rows of the table in proto/limits.h. */
#pragma once

#define DASHBOARD_LIMITS(X)
