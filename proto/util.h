/* Scoped resources and allocation. Every size in sbxd is bounded before it is allocated, so running out of memory is
 * not an error to pass up: the x* functions abort. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/time.h>

#define N_ELEMENTS(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

#ifndef TAILQ_FOREACH_SAFE
#define TAILQ_FOREACH_SAFE(item, head, link, next) \
        for ((item) = TAILQ_FIRST(head); (item) && ((next) = TAILQ_NEXT(item, link), 1); (item) = (next))
#endif

/* After DEFINE_SCOPED(Thing, thing_free), `scoped(thing_free) Thing *thing` is released when its scope ends. */
#define scoped(destructor) __attribute__((cleanup(destructor##_scoped)))
#define DEFINE_SCOPED(type, destructor)                           \
        static inline void destructor##_scoped(type **variable) { \
                if (*variable)                                    \
                        destructor(*variable);                    \
        }                                                         \
        struct swallow_semicolon

#define scoped_free __attribute__((cleanup(free_pointer)))
#define scoped_fd __attribute__((cleanup(fd_close))) int

/* Takes a pointer out of its variable, which becomes NULL. */
#define ptr_move(variable)                                   \
        ({                                                   \
                __typeof__(*(variable)) moved = *(variable); \
                *(variable) = NULL;                          \
                moved;                                       \
        })

static inline void free_pointer(void *variable) {
        free(*(void **)variable);
}

static inline int fd_move(int *fd) {
        int moved = *fd;
        *fd = -1;
        return moved;
}

/* Closes *fd unless it is negative, sets it to -1, and keeps errno. */
void fd_close(int *fd);

/* Returns its argument, or aborts if that is NULL: for constructors of libraries that fail only without memory. */
void *must(void *allocated) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text); /* NULL gives NULL */
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
#define xnew(type) ((type *)xcalloc(1, sizeof(type)))

bool streq(const char *a, const char *b); /* NULL equals only NULL */
bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
bool strv_contains(const char *const *list, const char *text);

uint64_t now_monotonic_ms(void);
uint64_t now_realtime_ms(void);
struct timeval timeval_from_ms(uint64_t ms);

void random_bytes(void *buffer, size_t size);
/* Fills `text` with size - 1 random lower-case hex digits and a NUL. */
void random_hex(char *text, size_t size);
/* Writes 2 * size digits and a NUL. */
void hex_encode(const void *bytes, size_t size, char *text);
