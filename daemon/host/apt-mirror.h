/* The Debian mirrors that the core image is built from, which are also those that its apt uses. */
#pragma once

#include "daemon/host/image.h"

/* An array of URLs: the administrator's, else those of the host's apt. Empty for Debian's own. */
json_t *apt_mirrors_find(const ImageSource *source);
