/* Rows of the table in proto/limits.h. */
#pragma once

#define JOURNAL_LIMITS(X)                                                                                            \
        X(LEDGER_ENTRIES, 500000, "Changed paths of one folder. Beyond it diff is cut, and no ignore rule counts.")  \
        X(LEDGER_BYTES, 128 << 20, "The stored ledger of one folder. Beyond it, the same.")                          \
        X(CHANGES_PAGE_BYTES, 512 << 10, "Paths in one answer of sandbox.changes. `next` leads to the rest.")        \
        X(SUMMARY_MS, 5000, "The time over which a guard sums up reads and writes for the audit log.")               \
        X(SUMMARY_ROWS, 16, "Files that a summary names for each action, and then as many top-level folders.")       \
        X(IGNORE_BYTES, 256 << 10, "A .gitignore file. A larger one makes no file cheap to delete.")                 \
        X(IGNORE_RULES, 20000, "Ignore rules in one repository. With more, none counts.")                            \
        X(INDEX_BYTES, 128 << 20, "Git's index. With a larger one, no file counts as tracked.")                      \
        X(RESTORABLE_BYTES, 64 << 20, "A file that is compared with git's objects. A larger one is not restorable.") \
        X(HISTORY_OBJECTS, 300000, "Objects that a guard walks to tell garbage from history. Beyond it, all count.") \
        X(OPEN_REPOSITORIES, 16, "Repositories that a guard keeps open. It closes the one unused for longest.")
