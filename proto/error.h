/* An error carries its words from where it arose. Functions return a negative errno and fill an Error; callers pass
 * both up, and the edge reports once. The errno picks the stable `kind` that the protocol shows. A message may quote
 * a path or a guest's words as they are: whoever prints it escapes it. */
#pragma once

#include <errno.h>

#include "proto/util.h"

typedef struct Error {
        int code;           /* positive errno */
        char message[1024]; /* what failed */
        char hint[512];     /* what to do next, or empty */
        char field[128];    /* for bad input, where: "mounts[1].path" */
} Error;

void error_format(Error *error, int code, const char *hint, const char *format, ...) PRINTF_LIKE(4, 5);
void error_format_errno(Error *error, int code, const char *format, ...) PRINTF_LIKE(3, 4);

static inline int error_negative(int code) {
        int negative = code > 0 ? -code : code;
        return negative < 0 ? negative : -EIO;
}

/* Each returns the negative code. `code` may have either sign; `error` and `hint` may be NULL. */
#define error_set(error, code, hint, ...)                           \
        ({                                                          \
                int error_code = error_negative(code);              \
                error_format(error, error_code, hint, __VA_ARGS__); \
                error_code;                                         \
        })

/* Appends ": " and the system's words for `code`. */
#define error_system(error, code, ...)                              \
        ({                                                          \
                int error_code = error_negative(code);              \
                error_format_errno(error, error_code, __VA_ARGS__); \
                error_code;                                         \
        })

/* Puts context and ": " before the message. Returns the error's negative code. */
int error_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
int error_copy(Error *target, const Error *source);

const char *error_kind(int code);
int error_code_from_kind(const char *kind);
