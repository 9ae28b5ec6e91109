/* A git remote's host. Running git would run what the repository's settings name, and a full reader would follow their
 * includes to any file, so this reads only `url` lines. */
#include <string.h>
#include <strings.h>

#include "client/catalogue/survey.h"
#include "proto/rule.h"

static char *url_in(const char *line) {
        if (strncasecmp(line, "url", strlen("url")) != 0)
                return NULL;
        line += strlen("url");
        line += strspn(line, " \t");
        if (*line != '=')
                return NULL;
        line += 1 + strspn(line + 1, " \t\"");
        return must(strndup(line, strcspn(line, " \t\r\";#")));
}

static char *remote_url(const char *config) {
        scoped_free char *lines = xstrdup(config), *first = NULL;
        bool in_remote = false, in_origin = false;
        for (char *rest = lines; rest;) {
                const char *line = strsep(&rest, "\n");
                line += strspn(line, " \t");
                if (*line == '[') {
                        in_remote = strncasecmp(line, "[remote ", strlen("[remote ")) == 0;
                        in_origin = in_remote && strstr(line, "\"origin\"]");
                }
                scoped_free char *url = in_remote ? url_in(line) : NULL;
                if (url && in_origin)
                        return ptr_move(&url);
                if (!first)
                        first = ptr_move(&url);
        }
        return ptr_move(&first);
}

/* The host and any port, without a user or password. *port is the scheme's, or 0 for the web's. */
static char *url_authority(const char *url, uint16_t *port) {
        static const struct {
                const char *prefix;
                uint16_t port;
        } schemes[] = {
                { "https://", 0 }, { "http://", 0 }, { "ssh://", 22 }, { "git+ssh://", 22 }, { "git://", 9418 }
        };

        scoped_free char *authority = NULL;
        for (size_t i = 0; i < N_ELEMENTS(schemes); i++)
                if (starts_with(url, schemes[i].prefix)) {
                        const char *start = url + strlen(schemes[i].prefix);
                        authority = must(strndup(start, strcspn(start, "/")));
                        *port = schemes[i].port;
                }

        /* [user@]host:path, which git takes for a local path if a slash comes first, and for a helper with "::". */
        size_t length = strcspn(url, ":/");
        if (!authority && url[length] == ':' && url[length + 1] != ':' && !strstr(url, "://")) {
                authority = must(strndup(url, length));
                *port = 22;
        }
        const char *login_end = authority ? strrchr(authority, '@') : NULL;
        return login_end ? xstrdup(login_end + 1) : ptr_move(&authority);
}

/* A name without a dot is an alias in ~/.ssh/config, or this machine. */
static bool is_one_outside_host(const char *host) {
        return host_is_valid(host) && !host_is_address(host) && strchr(host, '.') && !streq(host, HOST_LOOPBACK_NAME) &&
               !ends_with(host, ".localhost");
}

char *remote_rule(const char *config) {
        uint16_t port = 0;
        HostPattern pattern;
        scoped_free char *url = remote_url(config), *authority = url ? url_authority(url, &port) : NULL;
        if (!authority || host_pattern_parse(authority, &pattern, NULL) < 0 || !is_one_outside_host(pattern.host))
                return NULL;
        return host_port_format(pattern.host, pattern.port ? pattern.port : port);
}
