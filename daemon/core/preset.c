#include "daemon/core/preset.h"

#include <string.h>

#include "proto/rule.h"
#include "proto/schema.h"

typedef struct Preset {
        const char *name;
        const char *hosts[8];
} Preset;

static const Preset presets[] = {
        { "@apt", { "*.debian.org", "archive.ubuntu.com", "security.ubuntu.com" } },
        { "@cargo", { "crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org" } },
        { "@docker",
          { "registry-1.docker.io", "auth.docker.io", "index.docker.io", "production.cloudflare.docker.com",
            "production.cloudfront.docker.com" } },
        { "@github", { "github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com" } },
        { "@go", { "*.golang.org" } },
        { "@jetbrains",
          { "download.jetbrains.com", "download-cdn.jetbrains.com", "download-cf.jetbrains.com",
            "cache-redirector.jetbrains.com", "data.services.jetbrains.com", "plugins.jetbrains.com",
            "downloads.marketplace.jetbrains.com" } },
        { "@maven",
          { "*.maven.apache.org", "*.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org",
            "services.gradle.org" } },
        { "@npm", { "*.npmjs.org", "*.yarnpkg.com" } },
        { "@pypi", { "pypi.org", "*.pythonhosted.org" } },
        { "@vscode",
          { "update.code.visualstudio.com", "vscode.download.prss.microsoft.com", "marketplace.visualstudio.com",
            "*.gallery.vsassets.io", "*.gallerycdn.vsassets.io", "*.vscode-cdn.net" } },
};

static void host_append(json_t *hosts, const char *text, bool lan) {
        HostPattern pattern;
        if (host_pattern_parse(text, &pattern, NULL) == 0)
                json_array_append_new(hosts,
                                      json_pack("{ss si sb}", "host", pattern.host, "port", pattern.port, "lan", lan));
}

/* The administrator named it, so it may have a private address. */
static void mirror_append(json_t *hosts, const char *url) {
        const char *scheme_end = url ? strstr(url, "://") : NULL;
        if (!scheme_end)
                return;
        scoped_free char *authority = xasprintf("%.*s", (int)strcspn(scheme_end + 3, "/?#"), scheme_end + 3);
        const char *login_end = strrchr(authority, '@');
        host_append(hosts, login_end ? login_end + 1 : authority, true);
}

static void preset_append(const Config *config, const Preset *preset, json_t *hosts) {
        for (const char *const *host = preset->hosts; *host; host++)
                host_append(hosts, *host, false);

        mirror_append(hosts, json_get_string(config->mirrors, preset->name + 1));
        /* node-gyp fetches its headers from there. */
        if (streq(preset->name, "@npm"))
                mirror_append(hosts, json_get_string(config->mirrors, "node"));
        if (!streq(preset->name, "@apt"))
                return;
        for (size_t i = 0; i < json_array_size(config->apt_mirrors); i++)
                mirror_append(hosts, json_string_value(json_array_get(config->apt_mirrors, i)));
        mirror_append(hosts, json_get_string(config->mirrors, "ubuntu"));
}

int preset_expand(const Config *config, const char *name, json_t *hosts, Error *error) {
        const char *names[N_ELEMENTS(presets) + 1] = { 0 };
        for (size_t i = 0; i < N_ELEMENTS(presets); i++) {
                names[i] = presets[i].name;
                if (streq(names[i], name)) {
                        preset_append(config, &presets[i], hosts);
                        return 0;
                }
        }

        const char *suggestion = text_suggest(name, names);
        scoped_free char *hint =
                suggestion ? xasprintf("Did you mean %s?", suggestion) : xstrdup("`sbxctl presets` lists them.");
        return error_set(error, EINVAL, hint, "there is no preset '%s'", name);
}

json_t *preset_list(const Config *config) {
        json_t *list = json_array();
        for (size_t i = 0; i < N_ELEMENTS(presets); i++) {
                json_auto_t *hosts = json_array();
                json_t *texts = json_array();
                preset_append(config, &presets[i], hosts);
                for (size_t j = 0; j < json_array_size(hosts); j++) {
                        const json_t *host = json_array_get(hosts, j);
                        scoped_free char *text =
                                host_port_format(json_get_string(host, "host"), (uint16_t)json_get_uint(host, "port"));
                        json_array_append_new(texts, json_string(text));
                }
                json_array_append_new(list, json_pack("{ss so}", "name", presets[i].name, "hosts", texts));
        }
        return list;
}
