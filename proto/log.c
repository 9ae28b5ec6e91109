#include "proto/log.h"

#include <errno.h>
#include <stdio.h>

#include "proto/text.h"

static const char *program = "sbx";

void log_set_program(const char *name) {
        program = name;
}

void log_line(const char *level, const char *format, ...) {
        int saved = errno;
        char line[2048];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);

        scoped_free char *escaped = text_escape(line);
        fprintf(stderr, "%s: %s%s\n", program, level, escaped);
        errno = saved;
}
