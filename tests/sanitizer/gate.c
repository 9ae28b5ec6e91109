/* The gate keeps its own seccomp filter, with two more calls that AddressSanitizer makes. */
#include <seccomp.h>

#include "tests/sanitizer/checker.h"

/* NOLINTBEGIN(*-reserved-identifier, cert-dcl*) */
int __real_seccomp_load(scmp_filter_ctx filter);
int __wrap_seccomp_load(scmp_filter_ctx filter);
/* NOLINTEND(*-reserved-identifier, cert-dcl*) */

/* It cannot open its own program to name functions, so tests/e2e/sanitizers.py does that. */
const char *__asan_default_options(void) {
        return CHECKER_OPTIONS ":symbolize=0";
}

int __wrap_seccomp_load(scmp_filter_ctx filter) {
        int r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(sched_yield), 0); /* waiting for a lock */
        if (r == 0)
                r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(sigaltstack),
                                     0); /* before abort() and the like */
        return r < 0 ? r : __real_seccomp_load(filter);
}
