#include "proto/error.h"

#include <stdio.h>
#include <string.h>

#include "proto/text.h"

/* The first row of a kind gives the errno that it turns back into. */
static const struct {
        int code;
        const char *kind;
} kinds[] = {
        { EINVAL, "invalid" },
        { ENOTDIR, "invalid" },
        { ELOOP, "invalid" },
        { ENAMETOOLONG, "invalid" },
        { ENOENT, "not_found" },
        { EEXIST, "exists" },
        { EACCES, "denied" },
        { EPERM, "needs_force" },
        { EBUSY, "wrong_state" },
        { EDQUOT, "limit" },
        { E2BIG, "limit" },
        { EMSGSIZE, "too_large" },
        { ENOSPC, "no_space" },
        { ETIMEDOUT, "timeout" },
        { ECANCELED, "cancelled" },
        { ENOTCONN, "unavailable" },
        { ECONNRESET, "unavailable" },
        { ECONNREFUSED, "unavailable" },
        { EPIPE, "unavailable" },
        { EBADMSG, "malformed" },
        { EPROTO, "protocol" },
        { ENOSYS, "unknown_method" },
        { EOPNOTSUPP, "unsupported" },
        { EIO, "failed" },
};

const char *error_kind(int code) {
        for (size_t i = 0; i < N_ELEMENTS(kinds); i++)
                if (kinds[i].code == abs(code))
                        return kinds[i].kind;
        return "failed";
}

int error_code_from_kind(const char *kind) {
        for (size_t i = 0; i < N_ELEMENTS(kinds); i++)
                if (streq(kinds[i].kind, kind))
                        return kinds[i].code;
        return EIO;
}

void error_format(Error *error, int code, const char *hint, const char *format, ...) {
        if (!error)
                return;

        /* Built aside, since the arguments may point into *error. */
        Error made = { .code = abs(code) };
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(made.message, sizeof(made.message), format, arguments);
        va_end(arguments);
        snprintf(made.hint, sizeof(made.hint), "%s", hint ? hint : "");
        text_make_utf8(made.message);
        text_make_utf8(made.hint);
        *error = made;
}

void error_format_errno(Error *error, int code, const char *format, ...) {
        char what[sizeof(error->message)];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(what, sizeof(what), format, arguments);
        va_end(arguments);

        /* On the protocol EPERM means "needs --force", which no system call intends. */
        int reported = abs(code) == EPERM ? EACCES : code;
        const char *hint = abs(code) == ENOSPC ? "Free some space on that disk, then try again." : NULL;
        error_format(error, reported, hint, "%s: %s", what, strerror(abs(code)));
}

int error_prefix(Error *error, const char *format, ...) {
        if (!error)
                return -EIO;

        char context[sizeof(error->message)], joined[sizeof(error->message)];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(context, sizeof(context), format, arguments);
        va_end(arguments);
        snprintf(joined, sizeof(joined), "%s: %s", context, error->message);
        text_make_utf8(joined);
        memcpy(error->message, joined, sizeof(joined));
        return error_negative(error->code);
}

int error_copy(Error *target, const Error *source) {
        if (target)
                *target = *source;
        return error_negative(source->code);
}
