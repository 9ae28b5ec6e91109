/* What a desktop prompt says, and which buttons it has. Each gives a new object for desktop_show(). */
#pragma once

#include "client/notify/desktop.h"

#define BUTTON_ALLOW "allow"
#define BUTTON_READ_ONLY "read-only"
#define BUTTON_DENY "deny"

/* `note` says why the request is shown again, or is NULL. */
json_t *wording_of_request(const json_t *request, const char *note, Abilities abilities);
json_t *wording_of_news(const char *summary, const char *text, Abilities abilities);
