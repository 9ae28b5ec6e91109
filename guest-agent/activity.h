/* Lets a poller sleep for as long as the whole guest does. */
#pragma once

#include <stdbool.h>

/* Has `stirred` called once, from the loop, when a processor has switched tasks a few hundred times. A later call takes
 * the place of this one. Returns false if the kernel cannot count that. */
bool activity_await(void (*stirred)(void));
