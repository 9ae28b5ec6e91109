/* Rows of the table in proto/limits.h. */
#pragma once

#define IMAGE_LIMITS(X)                                                                                             \
        X(IMAGE_TOOLS, 32, "Toolsets of one image.")                                                                \
        X(IMAGE_PACKAGES, 500, "A user's own packages in one image.")                                               \
        X(IMAGE_SCRIPT_BYTES, 64 << 10, "One script of an image's build.")                                          \
        X(IMAGES_PER_USER, 64, "Images that one user has had built. A further build is refused.")                   \
        X(IMAGE_BUILDS, 2, "Builder sandboxes that work for one user at once. Further builds wait.")                \
        X(IMAGE_GIB, 16, "The disk of a builder sandbox, or limits.disk if that is less. A full one fails it.")     \
        X(IMAGE_OUTPUT_BYTES, 64 << 20, "Output of one step of a build. With more, the build fails.")               \
        X(IMAGE_LINE_BYTES, 500, "A line of a build's output. The rest of it is dropped.")                          \
        X(IMAGE_UPDATE_MINUTES, 60, "A shared image that is younger counts as up to date, and is not built again.") \
        X(IMAGE_AGE_DAYS, 30, "The age from which `sbxctl run` mentions that an image is old.")
