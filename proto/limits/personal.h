/* Rows of the table in proto/limits.h. */
#pragma once

#define PERSONAL_LIMITS(X)                                                                                     \
        X(LOGIN_MINUTES, 15, "The wait for a sign-in in the browser. It then fails.")                          \
        X(CLAIMS, 8, "Variables that a sign-in takes from its ID token, and the keys that lead to each.")      \
        X(CLAIM_BYTES, 255, "The value of such a variable. A longer one is left out.")                         \
        X(PERSONAL_ENTRIES, 5000, "Files and folders of a user's own set-up. Further ones are left out.")      \
        X(PERSONAL_DEPTH, 16, "Nested folders in it, and symlinks on one path. What lies deeper is left out.") \
        X(PERSONAL_FILE_BYTES, 4 << 20, "One file of it. A larger one is left out.")                           \
        X(PERSONAL_BYTES, 32 << 20, "All its files together. Further ones are left out.")                      \
        X(PERSONAL_REGISTRIES, 16, "Private registries of ~/.npmrc. Further ones are left out.")               \
        X(PERSONAL_INCLUDES, 32, "Files of git's settings that are read for a name and e-mail.")               \
        X(PERSONAL_SECONDS, 120, "Copying it into a guest. It is then given up, with a warning.")
