/* Opens a sandbox's way to the private registries of ~/.npmrc. */
#pragma once

#include "client/link.h"

/* `needs` is from npmrc_gather(). `given` says what earlier runs gave this sandbox, and is brought up to date. Only a
 * change has an effect, so what the user takes away stays away. A failure is told, and is tried again next time. */
void registries_apply(Link *link, const json_t *sandbox, const json_t *needs, json_t *given);
