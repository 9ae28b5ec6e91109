/* The image folder. An image is a folder in it that arrives whole, by rename, and never changes:
 *
 *   NAME/root.ext4  NAME/kernel  NAME/modules/order  NAME/modules/MODULE.ko  NAME/details.json
 *
 * Only NAME/claims, which image-use.c keeps, changes later.
 */
#include "daemon/host/image.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/host/host-private.h"
#include "daemon/host/image-recipe.h"
#include "daemon/host/initrd.h"
#include "proto/io.h"
#include "proto/text.h"

int image_open(Host *host, const char *name, Image *out, Error *error) {
        if (!name_is_valid(name))
                return error_set(error, ENOENT, NULL, "'%s' is not the name of an image", name);

        Image image = { 0 };
        snprintf(image.name, sizeof(image.name), "%s", name);
        snprintf(image.folder, sizeof(image.folder), "%s/%s", host_settings(host)->image_dir, name);
        snprintf(image.root, sizeof(image.root), "%s/root.ext4", image.folder);
        snprintf(image.kernel, sizeof(image.kernel), "%s/kernel", image.folder);

        struct stat root, kernel;
        if (stat(image.root, &root) < 0 || stat(image.kernel, &kernel) < 0) {
                if (errno == ENOENT || errno == ENOTDIR)
                        return error_set(error, ENOENT, NULL, "there is no image at %s", image.folder);
                return error_system(error, errno, "cannot read the image at %s", image.folder);
        }
        image.root_size = (uint64_t)root.st_size;
        image.disk_bytes = (uint64_t)(root.st_blocks + kernel.st_blocks) * 512;
        image.built_ms = (uint64_t)root.st_mtim.tv_sec * 1000 + (uint64_t)root.st_mtim.tv_nsec / 1000000;
        *out = image;
        return 0;
}

int image_core_name(Host *host, const ImageSource *source, char name[IMAGE_NAME_SIZE], Error *error) {
        scoped(core_recipe_free) CoreRecipe *recipe = NULL;
        int r = core_recipe_new(host, source, &recipe, error);
        if (r == 0)
                memcpy(name, recipe->name, IMAGE_NAME_SIZE);
        return r;
}

int image_core_find(Host *host, const ImageSource *source, Image *image, Error *error) {
        char name[IMAGE_NAME_SIZE];
        int r = image_core_name(host, source, name, error);
        return r < 0 ? r : image_find(host, name, image, error);
}

json_t *image_core_contents(const char *distribution) {
        return must(json_pack("{ss s[] s[] s[] sb}", "distribution", distribution, "tools", "agents", "packages",
                              "setup_script", false));
}

static unsigned long generation_of(const char *name) {
        const char *dot = strchr(name, '.');
        return dot ? strtoul(dot + 1, NULL, 10) : 1;
}

int image_find(Host *host, const char *name, Image *image, Error *error) {
        scoped_free Image *images = NULL;
        size_t count = 0, length = strcspn(name, ".");
        int r = image_list(host, &images, &count, error);
        if (r < 0)
                return r;

        const Image *newest = NULL;
        for (size_t i = 0; i < count; i++)
                if (strcspn(images[i].name, ".") == length && strncmp(images[i].name, name, length) == 0 &&
                    (!newest || generation_of(images[i].name) > generation_of(newest->name)))
                        newest = &images[i];
        if (!newest)
                return error_set(error, ENOENT, NULL, "there is no image %s", name);
        *image = *newest;
        return 0;
}

int image_find_since(Host *host, const char *name, uint64_t since_ms, Image *image, Error *error) {
        int r = image_find(host, name, image, error);
        if (r == 0 && image->built_ms < since_ms)
                return error_set(error, ENOENT, NULL, "the image %s is too old", name);
        return r;
}

void image_next_name(Host *host, const char *name, char next[IMAGE_NAME_SIZE]) {
        Image last;
        int length = (int)strcspn(name, ".");
        if (image_find(host, name, &last, NULL) == 0)
                snprintf(next, IMAGE_NAME_SIZE, "%.*s.%lu", length, name, generation_of(last.name) + 1);
        else
                snprintf(next, IMAGE_NAME_SIZE, "%.*s", length, name);
}

bool image_is_own(const Image *image) {
        return starts_with(image->name, IMAGE_KIND_OWN "-");
}

json_t *image_details(const Image *image) {
        scoped_free char *path = xasprintf("%s/" IMAGE_DETAILS_FILE, image->folder);
        json_t *details = json_load_file(path, 0, NULL);
        if (json_is_object(details))
                return details;
        json_decref(details);
        return must(
                json_pack("{so}", "contents",
                          image_core_contents(starts_with(image->name, IMAGE_KIND_UBUNTU "-") ? "ubuntu" : "debian")));
}

int image_list(Host *host, Image **out, size_t *count, Error *error) {
        const char *folder = host_settings(host)->image_dir;
        scoped_free struct dirent **entries = NULL;
        int n = scandir(folder, &entries, NULL, alphasort);
        if (n < 0)
                return error_system(error, errno, "cannot list %s", folder);

        Image *images = xcalloc((size_t)n, sizeof(*images));
        size_t found = 0;
        for (int i = 0; i < n; i++) {
                if (image_open(host, entries[i]->d_name, &images[found], NULL) == 0)
                        found++;
                free(entries[i]);
        }
        *out = images;
        *count = found;
        return 0;
}

static bool file_holds(const char *path, const char *data, size_t size) {
        scoped_free char *stored = NULL;
        size_t stored_size;
        return file_read(path, size, &stored, &stored_size, NULL) == 0 && stored_size == size &&
               memcmp(stored, data, size) == 0;
}

/* Packing takes milliseconds. Comparing the result notices a new agent and a damaged file alike, and replacing by
 * rename lets other threads, and QEMUs, use the path meanwhile. */
int image_initrd(Host *host, const Image *image, char **out, Error *error) {
        const HostSettings *settings = host_settings(host);
        scoped_free char *agent = xasprintf("%s/sbx-agent", settings->helper_dir);
        scoped_free char *modules = xasprintf("%s/modules", image->folder);
        scoped_free char *path = initrd_path(host, image);
        scoped_free char *archive = NULL;
        size_t size;
        int r = initrd_pack(agent, modules, &archive, &size, error);
        if (r == 0 && !file_holds(path, archive, size))
                r = file_replace(path, archive, size, 0644, error);
        if (r == 0)
                *out = ptr_move(&path);
        return r;
}

uint64_t image_initrd_stamp(const char *path) {
        struct stat status;
        return stat(path, &status) < 0
                       ? 0
                       : (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
}
