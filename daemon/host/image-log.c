#include "daemon/host/image-log.h"

#include <stdio.h>
#include <string.h>

#include "proto/text.h"

#define PACKAGES_PER_LINE 25

char *text_without_logins(const char *text) {
        char *copy = xstrdup(text);
        for (char *at = copy; (at = strstr(at, "://"));) {
                at += strlen("://");
                const char *end = memrchr(at, '@', strcspn(at, "/ \t\n"));
                if (end)
                        memmove(at, end + 1, strlen(end));
        }
        return copy;
}

static char *count_package(const BuildLog *log, unsigned *count, const char *doing) {
        if (*count >= log->packages)
                return NULL;
        ++*count;
        if (*count % PACKAGES_PER_LINE && *count != log->packages)
                return NULL;
        return xasprintf("%s packages: %u of %u", doing, *count, log->packages);
}

/* apt opens each round with "0 upgraded, 69 newly installed, 0 to remove and 0 not upgraded." */
static bool start_round(BuildLog *log, const char *line) {
        static const char before[] = " upgraded, ";
        const char *number = strstr(line, before);
        if (!number || !strstr(number, " newly installed"))
                return false;
        log->packages = (unsigned)strtoul(number + strlen(before), NULL, 10);
        log->fetched = log->unpacked = log->configured = 0;
        return true;
}

/* apt names no cause in its closing "E:" lines when a repository is unsigned or absent; a warning before them does. */
static const char *error_words(const char *line) {
        if (starts_with(line, "E: ") || starts_with(line, "W: GPG error") ||
            starts_with(line, "W: OpenPGP signature verification failed"))
                return line + strlen("E: ");
        return starts_with(line, "dpkg: error") || strstr(line, "No space left on device") ? line : NULL;
}

char *build_log_feed(BuildLog *log, const char *raw) {
        scoped_free char *whole = text_without_logins(raw);
        char line[BUILD_LINE_SIZE];
        snprintf(line, sizeof(line), "%s", whole);
        text_make_utf8(line);

        if (line[0])
                memcpy(log->last, line, sizeof(line));
        if (!log->cause[0] && error_words(line))
                snprintf(log->cause, sizeof(log->cause), "%s", error_words(line));

        if (starts_with(line, "step: "))
                return xstrdup(line + strlen("step: "));
        if (starts_with(line, "I: running apt-get update"))
                return xstrdup("Reading the package lists");
        if (start_round(log, line))
                return xasprintf("Installing %u packages", log->packages);
        if (starts_with(line, "Get:"))
                return count_package(log, &log->fetched, "Downloading");
        if (starts_with(line, "Unpacking "))
                return count_package(log, &log->unpacked, "Unpacking");
        if (starts_with(line, "Setting up "))
                return count_package(log, &log->configured, "Setting up");
        return NULL;
}

int build_log_failure(const BuildLog *log, Error *error) {
        static const char network[] = "Check mirror, proxy and ca_files in sbxd.yaml, then restart sbxd.";
        static const char packages[] = "Check packages in sbxd.yaml, then restart sbxd.";
        static const struct {
                const char *sign;
                int code;
                const char *hint;
        } causes[] = {
                { "No space left", ENOSPC, "Free 2 GiB on the disk of the image folder." },
                { "enough free space", ENOSPC, "Free 2 GiB on the disk of the image folder." },
                { "Unable to locate package", EIO, packages },
                { "no installation candidate", EIO, packages },
                { "NO_PUBKEY", EIO, "Upgrade the package debian-archive-keyring, and check mirror in sbxd.yaml." },
                { "://", EIO, network },
                { "mirror", EIO, network },
                { "", EIO, "Run `sbxctl doctor`." },
        };

        const char *cause = log->cause[0] ? log->cause : log->last[0] ? log->last : "the builder was killed";
        size_t i = 0;
        while (!strstr(cause, causes[i].sign))
                i++;
        return error_set(error, causes[i].code, causes[i].hint, "cannot build the core image: %s", cause);
}
