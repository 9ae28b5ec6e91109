/* Rows of the table in proto/limits.h. */
#pragma once

#define PROTECT_LIMITS(X)                                                                                              \
        X(HIDE_GLOB_BYTES, 1024, "A pattern of --hide or --unhide.")                                                   \
        X(HIDDEN_LISTED, 200, "Hidden files of one folder that are listed. Further ones are hidden all the same.")     \
        X(HIDDEN_SEARCH_ENTRIES, 200000, "Entries of a folder that are searched for that list. It is then cut short.") \
        X(MOVED_ENTRIES, 500000, "Entries of a guarded folder that is renamed. With more, the guest must copy it.")    \
        X(MOVED_DEPTH, 128, "Nested folders in it, and in the search for hidden files.")                               \
        X(GIT_SETTINGS_BYTES, 1 << 20, "A file of git's settings that a guest writes. A larger one is refused.")       \
        X(GIT_INCLUDES, 32, "Files that one repository's settings include. With more, its working tree is read-only.") \
        X(PROTECTED_BYTES, 1 << 20,                                                                                    \
          "A protected file that a guest writes. A larger one is refused without a request.")                          \
        X(PROTECTED_CHANGE_BYTES, 16 << 10, "The change that a request shows. A longer one is refused without one.")   \
        X(PROTECTED_WRITES, 64, "Protected files of one folder that are open for writing. A further one is refused.")  \
        X(PROTECTED_REQUESTS, 8, "Protected writes to one folder that wait for the user. Further ones are refused.")   \
        X(PROTECTED_PLACES, 4096,                                                                                      \
          "Repositories, hook folders and link targets known in one folder. With more, it is read-only.")
