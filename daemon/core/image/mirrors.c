#include "daemon/core/image/mirrors.h"

#include <string.h>

#include "daemon/host/image-log.h"
#include "proto/log.h"

/* By these words, in its first line, the guest agent knows a file that it may replace. */
#define MARK "Written by sbxd. Remove this line to keep your changes."
#define MAVEN_SETTINGS "/etc/sbx-maven.xml"

static char *url_of(const Config *config, const char *mirror) {
        const char *url = json_get_string(config->mirrors, mirror);
        if (!url)
                return NULL;
        char *plain = text_without_logins(url);
        while (ends_with(plain, "/"))
                plain[strlen(plain) - 1] = '\0';
        return plain;
}

/* pip passes over an index without TLS unless its host is named. */
static json_t *pip_settings(const char *url) {
        const char *host = strstr(url, "://") + strlen("://");
        if (starts_with(url, "https:"))
                return json_sprintf("# " MARK "\n[global]\nindex-url = %s\n", url);
        return json_sprintf("# " MARK "\n[global]\nindex-url = %s\ntrusted-host = %.*s\n", url, (int)strcspn(host, "/"),
                            host);
}

static json_t *npm_settings(const char *url) {
        return json_sprintf("# " MARK "\nregistry=%s/\n", url);
}

static json_t *uv_settings(const char *url) {
        return json_sprintf("# " MARK "\n[[index]]\nurl = \"%s\"\ndefault = true\n", url);
}

static json_t *cargo_settings(const char *url) {
        return json_sprintf("# " MARK "\n[source.crates-io]\nreplace-with = \"mirror\"\n\n"
                            "[source.mirror]\nregistry = \"sparse+%s/\"\n",
                            url);
}

static json_t *maven_settings(const char *url) {
        return json_sprintf("<!-- " MARK " -->\n<settings><mirrors><mirror>\n"
                            "<id>sbx</id><mirrorOf>central</mirrorOf><url><![CDATA[%s]]></url>\n"
                            "</mirror></mirrors></settings>\n",
                            url);
}

json_t *mirrors_files(const Config *config) {
        static const struct {
                const char *mirror, *path;
                json_t *(*settings)(const char *url);
        } files[] = {
                { "npm", "/usr/local/etc/npmrc", npm_settings },
                { "npm", "/etc/npmrc", npm_settings }, /* the distribution's own npm */
                { "pypi", "/etc/pip.conf", pip_settings },
                { "pypi", "/etc/uv/uv.toml", uv_settings },
                { "cargo", "/.cargo/config.toml", cargo_settings }, /* cargo looks in every parent of its folder */
                { "maven", MAVEN_SETTINGS, maven_settings },
        };
        json_t *texts = json_object();
        for (size_t i = 0; i < N_ELEMENTS(files); i++) {
                scoped_free char *url = url_of(config, files[i].mirror);
                json_object_set_new(texts, files[i].path, url ? files[i].settings(url) : json_null());
        }
        return texts;
}

json_t *mirrors_env(const Config *config) {
        scoped_free char *npm = url_of(config, "npm"), *go = url_of(config, "go"), *maven = url_of(config, "maven");
        scoped_free char *node = url_of(config, "node");
        return must(json_pack("{ss* ss* ss* ss*}", "COREPACK_NPM_REGISTRY", npm, "NODEJS_ORG_MIRROR", node, "GOPROXY",
                              go, "MAVEN_ARGS", maven ? "--global-settings " MAVEN_SETTINGS : NULL));
}

int mirrors_tell_guest(Machine *machine, Error *error) {
        int r = guest_call(machine, "guest.files",
                           json_pack("{so}", "files", mirrors_files(machine->sandbox->daemon->config)),
                           GUEST_TIMEOUT_MS, NULL, error);
        /* A guest whose disk is full or damaged must still take the commands that would mend it. */
        if (r == -EIO)
                log_warning("%s has no settings for mirrors: %s", machine->sandbox->name, error->message);
        return r == -EIO ? 0 : r;
}
