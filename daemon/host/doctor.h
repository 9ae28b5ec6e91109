/* Looks at what this host has and lacks. */
#pragma once

#include <jansson.h>

#include "daemon/host/host.h"
#include "daemon/host/image.h"

/* An array of {"name", "status": "ok", "warning" or "failed", "detail", "hint"}. */
json_t *host_doctor(Host *host, const ImageSource *source);
