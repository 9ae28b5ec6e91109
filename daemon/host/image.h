/* Images: a read-only root file system with its kernel, shared by sandboxes and by daemons. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "daemon/host/host.h"

#define IMAGE_NAME_SIZE 64
#define IMAGE_KIND_OWN "own"       /* one user's alone, and closed to the host's other users */
#define IMAGE_KIND_UBUNTU "ubuntu" /* Ubuntu's core */

typedef struct Image {
        char name[IMAGE_NAME_SIZE]; /* its kind, '-', a digest of its recipe, and ".N" from the second build on */
        char folder[PATH_MAX];
        char root[PATH_MAX]; /* raw ext4, readable by every QEMU */
        char kernel[PATH_MAX];
        uint64_t root_size;  /* as a guest sees it */
        uint64_t disk_bytes; /* really taken on the host */
        uint64_t built_ms;
} Image;

/* The administrator's settings for builds. Each may be NULL. */
typedef struct ImageSource {
        const char *distribution; /* NULL is "debian" */
        const char *mirror;
        const char *security_mirror;
        const char *proxy;
        const char *no_proxy;
        json_t *ca_files; /* paths */
        json_t *packages; /* names */
} ImageSource;

/* Called on the thread that builds, with one line of valid UTF-8. */
typedef void ImageProgress(const char *line, void *userdata);

int image_core_name(Host *host, const ImageSource *source, char name[IMAGE_NAME_SIZE], Error *error);
/* Finds the core image for these settings, or fails with -ENOENT. Quick. */
int image_core_find(Host *host, const ImageSource *source, Image *image, Error *error);
/* Builds it unless one is there that was built at `since_ms` or later. If another daemon is building it, waits for
 * that one. Stops with -ECANCELED once `cancel_fd` is readable. Nothing half made stays, also when sbxd is killed. */
int image_core_build(Host *host, const ImageSource *source, uint64_t since_ms, ImageProgress *progress, void *userdata,
                     int cancel_fd, Image *image, Error *error);
json_t *image_core_contents(const char *distribution);

/* The newest generation of the image that `name` names, with or without a generation. Fails with -ENOENT. */
int image_find(Host *host, const char *name, Image *image, Error *error);
/* The same, but one that was built before `since_ms` does not count. */
int image_find_since(Host *host, const char *name, uint64_t since_ms, Image *image, Error *error);
/* The name that its next generation gets. */
void image_next_name(Host *host, const char *name, char next[IMAGE_NAME_SIZE]);
bool image_is_own(const Image *image);
/* What image_draft_finish() was given, or for a core image its "contents". Never NULL. */
json_t *image_details(const Image *image);
int image_open(Host *host, const char *name, Image *image, Error *error);
int image_list(Host *host, Image **images, size_t *count, Error *error);

/* The initramfs that holds today's sbx-agent and this image's modules. Made on first use. */
int image_initrd(Host *host, const Image *image, char **path, Error *error);
/* Changes whenever that file is made anew. */
uint64_t image_initrd_stamp(const char *path);
