#pragma once

#include <sys/types.h>
#include <sys/un.h>

/* The sanitizers find their hooks by names that are reserved for them. */
/* NOLINTBEGIN(*-reserved-identifier, cert-dcl*) */
const char *__asan_default_options(void);
const char *__ubsan_default_options(void);
void __sanitizer_on_print(const char *text);
/* NOLINTEND(*-reserved-identifier, cert-dcl*) */

/* Freed memory is held back to catch its use. With little of that, the tests of flat memory keep their bounds. */
#define CHECKER_OPTIONS "color=never:quarantine_size_mb=4:handle_abort=1:verify_asan_link_order=0"

/* Connecting here has that process look for leaks. It hangs up when it has. */
struct sockaddr_un checker_address(pid_t pid);
