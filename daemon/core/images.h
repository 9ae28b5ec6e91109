/* The core image, built on first use. Callers who ask at once share one build, and all see its progress. */
#pragma once

#include "daemon/core/sandbox.h"

/* Waits. Gives up, and leaves the build running, when `sandbox` is being stopped. It may be NULL. */
int images_ensure_core(Daemon *daemon, const Caller *caller, Sandbox *sandbox, Image *image, Error *error);
void images_cancel_build(Daemon *daemon);

json_t *image_describe(Daemon *daemon, uid_t owner, const Image *image);
