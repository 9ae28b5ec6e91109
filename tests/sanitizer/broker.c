#include "tests/sanitizer/checker.h"

/* At its exit it is no longer allowed to trace its own threads. */
const char *__asan_default_options(void) {
        return CHECKER_OPTIONS ":leak_check_at_exit=0";
}
