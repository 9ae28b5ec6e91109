/* What an agent is shown of a server's tools and results: the members of tools alone, and only well-formed ones, since
 * a client refuses a whole list for one bad entry. */
#pragma once

#include <jansson.h>

/* NULL for a tool that cannot be offered. */
json_t *tool_offer(const char *server, const json_t *tool);
json_t *tool_offer_result(const json_t *result);
