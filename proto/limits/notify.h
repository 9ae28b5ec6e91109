/* Rows of the table in proto/limits.h. */
#pragma once

#define NOTIFY_LIMITS(X)                                                                                              \
        X(NOTIFY_PROMPTS, 3, "Desktop prompts of one sandbox at a time. Further requests wait their turn.")           \
        X(NOTIFY_TEXT_COLUMNS, 200, "A text in a desktop prompt. If a target or arguments are cut, it cannot allow.") \
        X(NOTIFY_QUIET_MS, 1000,                                                                                      \
          "The age at which a desktop prompt takes an approval. An earlier one is asked again.")                      \
        X(NOTIFY_CALL_SECONDS, 10, "A call to the desktop's notification server. It is tried again as much later.")   \
        X(NOTIFY_TEST_SECONDS, 60, "The wait for a press on the test prompt of `sbxctl doctor`.")
