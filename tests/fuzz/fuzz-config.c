/* The administrator's sbxd.yaml. It is either refused with its file's name, or gives settings that agree. */
#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/core/config.h"
#include "daemon/host/apt-mirror.h"
#include "proto/io.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The linker puts this in the place of apt_mirrors_find(), which would run apt for each input. */
json_t *no_mirrors(const ImageSource *source) __asm__("__wrap_apt_mirrors_find");

json_t *no_mirrors(const ImageSource *source) {
        return json_array();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        scoped_fd file = memfd_create("sbxd.yaml", MFD_CLOEXEC);
        if (file < 0 || write_all(file, data, size) < 0)
                abort();
        scoped_free char *path = xasprintf("/proc/self/fd/%d", file);

        Config config;
        Error error;
        if (config_load(path, HELPER_DIR, &config, &error) < 0) {
                assert(strstr(error.message, path));
                return 0;
        }
        assert(config.defaults.cpus >= 1 && config.defaults.cpus <= config.limits.cpus);
        assert(config.defaults.memory <= config.limits.memory && config.defaults.disk <= config.limits.disk);
        assert(config.first_uid > 0 && config.first_uid + config.n_uids - 1 <= INT32_MAX);
        free(must(json_dumps(config.document, 0))); /* which takes only UTF-8 */
        config_clear(&config);
        return 0;
}
