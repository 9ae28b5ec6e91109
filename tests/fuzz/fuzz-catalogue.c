/* The user's config.yaml and a project's .sbx.yaml, which a sandbox may have written. The input is read as each. It is
 * either refused with its file's name, or gives profiles that can be merged and sent. */
#include <assert.h>

#include "client/catalogue/catalogue-file.h"
#include "client/catalogue/profile.h"

#define PATH "/project/settings.yaml"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void lay_over(const json_t *base, const json_t *profile) {
        json_auto_t *settings = json_object();
        profile_merge(settings, base);
        profile_merge(settings, profile);
        json_auto_t *withdrawal = must(profile_withdrawal(base, profile));
        free(must(json_dumps(settings, 0))); /* which takes only UTF-8 */
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        json_auto_t *catalogue = NULL, *project = NULL;
        Error error;
        profile_set_mount_home("/home/me");

        if (profile_parse(PATH, (const char *)data, size, "/project", &project, &error) < 0)
                assert(starts_with(error.message, PATH ":"));
        else
                lay_over(must(project), project);

        if (catalogue_parse(PATH, (const char *)data, size, &catalogue, &error) < 0) {
                assert(starts_with(error.message, PATH ":"));
                return 0;
        }
        const char *name;
        json_t *profile;
        json_object_foreach(json_object_get(must(catalogue), "profiles"), name, profile)
                lay_over(json_object_get(catalogue, "defaults"), profile);
        return 0;
}
