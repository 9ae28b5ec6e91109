/* Rules with methods and paths. A request goes out as it was sent, and servers disagree on what some requests mean, so
 * one that could be read in two ways is refused, never repaired. */
#pragma once

#include <jansson.h>

#include "daemon/gate/http/head.h"
#include "proto/error.h"

/* -EACCES: no rule covers the request. -EINVAL: it is ambiguous, and the message says why. */
int narrow_check(const json_t *rules, const char *host, uint16_t port, const Head *request, Error *error);
/* NULL unless the head shows that the request may destroy something. Else words to put after its method and path. */
const char *narrow_destruction(const Head *request);
