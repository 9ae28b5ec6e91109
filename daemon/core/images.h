/* Finds the image for a choice of tools, agents and packages, and builds the layers that it lacks. */
#pragma once

#include "daemon/core/sandbox.h"

typedef struct ImageWish {
        const Caller *caller;
        Sandbox *starting;  /* if set, the wait ends when this is stopped, and not when the caller goes */
        uint64_t update_ms; /* if set, layers that were built before this time are built anew */
        bool offline;       /* it is for an offline sandbox */
} ImageWish;

/* These wait. `setup` is as sandbox-setup.h has it. `allow` holds rules for the user's own steps, and may be NULL. */
int images_ensure(Daemon *daemon, const json_t *setup, json_t *allow, const ImageWish *wish, Image *image,
                  Error *error);
int images_ensure_for(Sandbox *sandbox, const ImageWish *wish, Image *image, Error *error);
/* Adds "image_built", "image_age_days", "image_outdated" and "home_id". */
void images_describe_sandbox(Sandbox *sandbox, DisksUsage usage, json_t *description);

void images_cancel_build(Daemon *daemon);

/* Each takes what image_details() gives. An image suits a sandbox if it holds just what is chosen for that. */
bool image_suits(const Sandbox *sandbox, const json_t *details);
bool image_was_requested_by(const json_t *details, uid_t uid);
/* When its oldest layer was built. */
uint64_t image_base_built_ms(const Image *image, const json_t *details);
