/* The text of `sbx-agent status`. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

const char *access_name(bool writable);
/* Prints the result of sandbox.status. */
void status_print(const json_t *status);
