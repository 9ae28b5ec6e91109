/* For tests and fuzzers that need the head of a request or a response. */
#pragma once

#include <string.h>

#include "daemon/gate/http/head.h"

/* Fills `head` from "METHOD TARGET" or "STATUS", then a line "Name: value" for each field. */
static inline Head *head_from_text(Head *head, const char *text) {
        scoped_free char *copy = xstrdup(text);
        char *rest = copy, *line = strsep(&rest, "\n"), *first = strsep(&line, " ");
        head_clear(head);
        head->method = xstrdup(first);
        head->status = (unsigned)strtoul(first, NULL, 10);
        head->path = xstrdup(line ? line : "/");
        head->authority = xstrdup("examplebucket.s3.amazonaws.com");
        while ((line = strsep(&rest, "\n"))) {
                char *name = strsep(&line, ":");
                head_add(head, name, line ? line + strspn(line, " ") : "");
        }
        return head;
}
