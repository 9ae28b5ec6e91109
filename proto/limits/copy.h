/* Rows of the table in proto/limits.h. */
#pragma once

#define COPY_LIMITS(X)                                                                                               \
        X(COPIES, 16, "Private copies in one sandbox, with its workspace.")                                          \
        X(COPY_ENTRIES, 2000000, "Files and folders that are sent to a guest, or compared on their way back.")       \
        X(COPY_DEPTH, 100, "Nested folders in a tree that goes to a guest or comes from one.")                       \
        X(COPY_IGNORED_BYTES, 512 << 20, "Files that git ignores, in one copy. With more, they all stay behind.")    \
        X(COPY_FILE_BYTES, 256 << 20, "One changed file that `diff` or `apply` takes from a guest.")                 \
        X(COPY_RETURN_BYTES, 1 << 30, "All that they take from one copy, and all that `apply` writes to it.")        \
        X(COPY_OBJECTS, 500000, "Git objects that they take from one copy, and changed files in it.")                \
        X(COPY_COMMITS, 10000, "New commits that one `apply --branch` brings back from a copy.")                     \
        X(COPY_TEXT_BYTES, 4 << 20, "A file that is merged or shown line by line. A larger one counts as binary.")   \
        X(COPY_SILENCE_SECONDS, 900, "A guest's silence while a tree goes in or comes out. The command then fails.") \
        X(COPY_CHECK_SECONDS, 30, "The look for unapplied work before a removal. It is then given up, with a warning.")
