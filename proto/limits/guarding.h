/* Rows of the table in proto/limits.h. */
#pragma once

#define GUARDING_LIMITS(X)                                                                                   \
        X(GUARD_CALLS, 32, "Unanswered questions of one folder's guard. Further ones are refused.")          \
        X(GUARD_CALLS_PER_SECOND, 2000, "Messages from one folder's guard to sbxd. Further ones wait.")      \
        X(GUARD_ANSWER_SECONDS, 30, "A guard's taking a new policy. A slower one is ended, with its share.") \
        X(SHOWN_HIDDEN_FILES, 200, "Hidden files of one sandbox that `show` and `sandbox_status` name.")
