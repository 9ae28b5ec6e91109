#include "guest-agent/forge.h"

#include <stdio.h>
#include <string.h>

#include "proto/rule.h"
#include "proto/schema.h"

#define HTTPS_PORT 443

/* git matches these as plain prefixes, so each spelling and each port needs a line. */
static const struct {
        const char *before, *after;
} ssh_forms[] = {
        { "git@", ":" },          { "git@", ":/" },           { "ssh://git@", "/" },
        { "ssh://git@", ":22/" }, { "ssh://git@", ":2222/" }, { "git+ssh://git@", "/" },
};

/* Safe without quotes, in git's settings and in a shell. */
static bool word_is_plain(const char *word) {
        return word && word[0] &&
               !word[strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-")];
}

static bool is_first(json_t *seen, const char *key) {
        return !json_object_get(seen, key) && json_object_set_new(seen, key, json_true()) == 0;
}

static void forge_write(FILE *out, const json_t *forge, json_t *seen) {
        uint16_t port = (uint16_t)json_get_uint(forge, "port");
        const char *name = json_get_string(forge, "host");
        scoped_free char *host = xasprintf(strchr(name, ':') ? "[%s]" : "%s", name);
        scoped_free char *url =
                port && port != HTTPS_PORT ? xasprintf("https://%s:%u", host, port) : xasprintf("https://%s", host);

        /* The empty helper sets aside others, which could have stored an earlier placeholder. */
        if (is_first(seen, url))
                fprintf(out,
                        "[credential \"%s\"]\n\tusername = %s\n\thelper =\n"
                        "\thelper = \"!f() { test $1 != get || echo password=%s; }; f\"\n",
                        url, json_get_string(forge, "username"), json_get_string(forge, "placeholder"));
        if (!is_first(seen, host))
                return;
        fprintf(out, "[url \"%s/\"]\n", url);
        for (size_t i = 0; i < N_ELEMENTS(ssh_forms); i++)
                fprintf(out, "\tinsteadOf = %s%s%s\n", ssh_forms[i].before, host, ssh_forms[i].after);
}

int forges_git_settings(const json_t *forges, char **settings, Error *error) {
        for (size_t i = 0; i < json_array_size(forges); i++) {
                const json_t *forge = json_array_get(forges, i);
                const char *host = json_get_string(forge, "host");
                if (!host || !host_is_valid(host) || !word_is_plain(json_get_string(forge, "username")) ||
                    !word_is_plain(json_get_string(forge, "placeholder")))
                        return error_set(error, EINVAL, NULL, "forges[%zu] cannot stand in git's settings", i);
        }

        json_auto_t *seen = must(json_object());
        size_t size;
        FILE *out = must(open_memstream(settings, &size));
        for (size_t i = 0; i < json_array_size(forges); i++)
                forge_write(out, json_array_get(forges, i), seen);
        fclose(out);
        return 0;
}
