/* Calls into a library that is loaded only then. Four libraries that few commands need bring thirty others with them,
 * and loading those would be most of the time that any command takes on the host.
 *
 * Each header here includes a library's own, and names every function that sbxctl uses of it. One that is left out
 * fails the link. */
#pragma once

/* Ends the program if the library or the function is missing, as the dynamic linker would. */
void *lazy_find(const char *library, const char *function) __attribute__((returns_nonnull));

#ifdef LAZY_LIBRARIES
#define LAZY(library, function)                                \
        (*({                                                   \
                static __typeof__(function) *found;            \
                if (!found)                                    \
                        found = lazy_find(library, #function); \
                found;                                         \
        }))
#else
#define LAZY(library, function) function
#endif
