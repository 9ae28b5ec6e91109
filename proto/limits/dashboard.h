/* Rows of the table in proto/limits.h. */
#pragma once

#define DASHBOARD_LIMITS(X)                                                                                        \
        X(DASHBOARD_LOG_ROWS, 500, "Rows of the log that the dashboard keeps. Older ones are in `sbxctl log`.")    \
        X(DASHBOARD_OUTPUT_LINES, 2000, "Lines of a build or start that the dashboard keeps. The oldest go.")      \
        X(DASHBOARD_FIELD_BYTES, 16 << 10, "One field of the dashboard's wizard. With more, it refuses to save.")  \
        X(DASHBOARD_TASKS, 16, "Starts, stops and builds that one dashboard waits for. A further one is refused.") \
        X(DASHBOARD_QUIET_MS, 400, "The pause in typing after which a newly shown question takes keys.")
