/* Words for the protocol's objects that several commands share. */
#pragma once

#include "client/link.h"

/* For the result of a call that has started a VM. */
void say_if_emulated(const json_t *result);
void say_how_to_return(const char *sandbox, const char *session);
/* One line, not escaped yet: "folder /home/me/specs (read-only)". */
char *request_summary(const json_t *request);
