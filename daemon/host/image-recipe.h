/* What goes into the core image, and the name that follows from it. */
#pragma once

#include "daemon/host/image.h"

#define IMAGE_BUILDER "image-build-core"

typedef struct CoreRecipe {
        char name[IMAGE_NAME_SIZE];
        char *builder;    /* the path of the script */
        json_t *ca_files; /* the host's own additions to the public CAs, then the administrator's */
        char *packages;   /* separated by spaces */
} CoreRecipe;

/* The name depends on files and settings only, never on the environment or the network. A password or a proxy does not
 * change what is built, so neither is part of it. */
int core_recipe_new(Host *host, const ImageSource *source, CoreRecipe **recipe, Error *error);
void core_recipe_free(CoreRecipe *recipe);
DEFINE_SCOPED(CoreRecipe, core_recipe_free);
