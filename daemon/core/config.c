#include "daemon/core/config.h"

#include <string.h>
#include <unistd.h>

#include "daemon/core/agent/definition.h"
#include "daemon/core/agent/pin.h"
#include "daemon/core/monitor/rules.h"
#include "daemon/core/power/quota-settings.h"
#include "daemon/core/sandbox-setup.h"
#include "daemon/host/apt-mirror.h"
#include "proto/limits.h"
#include "proto/log.h"
#include "proto/rule.h"
#include "proto/yaml.h"

#define MINUTE_MS UINT64_C(60000)
#define YEAR_MS (MINUTE_MS * 60 * 24 * 365)
#define URL_MAX LIMIT_URL_BYTES
/* Above the ranges that useradd and systemd hand out, and below 2^31, which some programs read as negative. */
#define DEFAULT_FIRST_UID 1900000000
#define UID_MAX INT32_MAX

typedef struct ConfigFile {
        Config config;
        json_t *no_proxy;
        const char *any_mirror;
        Quota any_quota;
} ConfigFile;

#define AT(member) offsetof(ConfigFile, config.member)

static const RpcField resource_fields[] = {
        { "cpus", RPC_UINT, RPC_OPTIONAL, offsetof(Resources, cpus), "Processors.", 1, CPUS_MAX },
        { "memory", RPC_SIZE, RPC_OPTIONAL, offsetof(Resources, memory), "Memory.", MEMORY_MIN, MEMORY_MAX },
        { "disk", RPC_SIZE, RPC_OPTIONAL, offsetof(Resources, disk), "Each of the two disks.", DISK_MIN, DISK_MAX },
        { 0 },
};

static const RpcField uid_range_fields[] = {
        { "first", RPC_UINT, RPC_OPTIONAL, AT(first_uid), "The lowest id.", 65536, UID_MAX },
        { "count", RPC_UINT, RPC_OPTIONAL, AT(n_uids), "Two for each running sandbox.", 2, 1 << 20 },
        { 0 },
};

#define MIRROR(preset) \
        { preset, RPC_STRING, RPC_OPTIONAL, 0, "Its URL.", 1, URL_MAX }

/* Only checked by this table. Config keeps the object as it is. */
static const RpcField mirror_fields[] = {
        MIRROR("cargo"), MIRROR("docker"), MIRROR("github"), MIRROR("go"),     MIRROR("maven"),
        MIRROR("node"),  MIRROR("npm"),    MIRROR("pypi"),   MIRROR("ubuntu"), { 0 },
};

static const RpcField word = { .type = RPC_STRING, .min = 1, .max = 4096 };
static const RpcField gateway = { .type = RPC_STRING, .min = 1, .max = URL_MAX };
static const RpcField file = { .type = RPC_PATH };
static const char *const accelerators[] = { "auto", "kvm", "emulation", NULL };
static const char *const transports[] = { "auto", "vsock", "virtio-serial", NULL };

static const RpcField config_fields[] = {
        { "distribution", RPC_STRING, RPC_OPTIONAL, AT(distribution), "Of new sandboxes.",
          .choices = setup_distributions },
        { "mirror", RPC_STRING, RPC_OPTIONAL, AT(image.mirror), "Debian mirror.", 1, URL_MAX },
        { "security_mirror", RPC_STRING, RPC_OPTIONAL, AT(image.security_mirror), "Security updates.", 1, URL_MAX },
        { "proxy", RPC_STRING, RPC_OPTIONAL, AT(image.proxy), "Upstream proxy.", 1, URL_MAX },
        { "no_proxy", RPC_LIST, RPC_OPTIONAL, offsetof(ConfigFile, no_proxy), "Hosts reached without it.", 0,
          LIMIT_SETTINGS_LIST_ITEMS, .item = &word },
        { "ca_files", RPC_LIST, RPC_OPTIONAL, AT(image.ca_files), "Further CAs.", 0, LIMIT_SETTINGS_LIST_ITEMS,
          .item = &file },
        { "deny", RPC_LIST, RPC_OPTIONAL, AT(deny), "What no sandbox reaches.", 0, LIMIT_DENY_RULES, .item = &word },
        { "mirrors", RPC_OBJECT, RPC_OPTIONAL, offsetof(ConfigFile, any_mirror), "Of presets.",
          .fields = mirror_fields },
        { "gateways", RPC_MAP, RPC_OPTIONAL, AT(gateways), "Of pinned agents.", 0, LIMIT_AGENT_PINS, .item = &gateway },
        { "monitor", RPC_MAP, RPC_OPTIONAL, AT(monitor), "Its rules.", 0, LIMIT_MONITOR_RULES,
          .item = &monitor_rule_field },
        { "packages", RPC_LIST, RPC_OPTIONAL, AT(image.packages), "Further packages.", 0, LIMIT_CORE_PACKAGES,
          .item = &word },
        { "socket_group", RPC_STRING, RPC_OPTIONAL, AT(socket_group), "Who may use the socket.", 1, 255 },
        { "libvirt_uri", RPC_STRING, RPC_OPTIONAL, AT(libvirt_uri), "In place of the embedded driver.", 1, URL_MAX },
        { "accelerator", RPC_STRING, RPC_OPTIONAL, AT(accelerator), "How guests run.", .choices = accelerators },
        { "transport", RPC_STRING, RPC_OPTIONAL, AT(transport), "The channel to a guest.", .choices = transports },
        { "uid_range", RPC_OBJECT, RPC_OPTIONAL, 0, "Ids for QEMUs and gates.", .fields = uid_range_fields },
        { "defaults", RPC_OBJECT, RPC_OPTIONAL, AT(defaults), "What a sandbox gets.", .fields = resource_fields },
        { "limits", RPC_OBJECT, RPC_OPTIONAL, AT(limits), "What a sandbox may ask for.", .fields = resource_fields },
        { "quotas", RPC_OBJECT, RPC_OPTIONAL, offsetof(ConfigFile, any_quota), "What a user may have in all.",
          .fields = quotas_fields },
        { "request_timeout", RPC_DURATION, RPC_OPTIONAL, AT(request_timeout_ms), "Then it is denied.", 100, YEAR_MS },
        { "session_grant_timeout", RPC_DURATION, RPC_OPTIONAL, AT(session_grant_timeout_ms), "Then it ends.", 100,
          YEAR_MS },
        { "idle_timeout", RPC_DURATION, RPC_OPTIONAL, AT(idle_timeout_ms), "Then a sandbox stops.", 0, YEAR_MS },
        { "spare", RPC_BOOL, RPC_OPTIONAL, AT(spare), "Keep a booted VM for the next start." },
        { "spare_timeout", RPC_DURATION, RPC_OPTIONAL, AT(spare_timeout_ms), "Then it is removed.", 100, YEAR_MS },
        { "audit_size", RPC_SIZE, RPC_OPTIONAL, AT(audit_bytes), "Each owner's audit log.", 4 * KIB, 1024 * GIB },
        { "cache_size", RPC_SIZE, RPC_OPTIONAL, AT(cache_bytes), "Each shared cache.", MIB, DISK_MAX },
        { 0 },
};

#define refuse(settings, field, error, hint, ...) \
        (error_format(error, EINVAL, hint, __VA_ARGS__), settings_blame(settings, field, error), -EINVAL)

/* No message quotes the URL, which may hold a password. */
static int check_url(const Settings *settings, const char *field, const char *url, Error *error) {
        if (!url)
                return 0;
        bool socks = streq(field, "proxy") && starts_with(url, "socks5h://");
        if (!socks && !starts_with(url, "http://") && !starts_with(url, "https://"))
                return refuse(settings, field, error, "Write it like https://host.example/path.",
                              "must start with http:// or https://");

        const char *host = strstr(url, "://") + strlen("://");
        size_t host_length = strcspn(host, "/");
        bool plain = !strpbrk(url, "\"#\\") && !strchr(host + host_length, '@');
        for (const char *c = url; *c; c++)
                plain = plain && (unsigned char)*c > ' ' && (unsigned char)*c < 0x7f;
        if (!plain)
                return refuse(settings, field, error,
                              "Write such characters in a password as %XX, such as %2F for '/'.",
                              "has a space or another character that cannot stand there in a URL");
        if (host_length == 0 || host[host_length - 1] == '@')
                return refuse(settings, field, error, NULL, "names no host");

        const char *login_end = strrchr(host, '@'), *start = login_end ? login_end + 1 : host;
        scoped_free char *authority = xasprintf("%.*s", (int)(host + host_length - start), start);
        HostPattern pattern;
        if (authority[0] == '*' || host_pattern_parse(authority, &pattern, NULL) < 0)
                return refuse(settings, field, error, NULL, "has a host or a port that is not valid");
        return 0;
}

static int check_packages(const Settings *settings, const json_t *packages, Error *error) {
        for (size_t i = 0; i < json_array_size(packages); i++) {
                const char *name = json_string_value(json_array_get(packages, i));
                /* To apt, a name that ends in '-' means "remove it". */
                if (name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789+-.")] || strchr("+-.", name[0]) ||
                    ends_with(name, "-")) {
                        scoped_free char *field = xasprintf("packages[%zu]", i);
                        return refuse(settings, field, error, "List lower-case names, like this: [htop, make]",
                                      "'%.100s' is not the name of a Debian package", name);
                }
        }
        return 0;
}

static int check_deny(const Settings *settings, const json_t *deny, Error *error) {
        for (size_t i = 0; i < json_array_size(deny); i++) {
                const char *text = json_string_value(json_array_get(deny, i));
                scoped_free char *field = xasprintf("deny[%zu]", i);
                HostPattern pattern;
                if (text[0] == '@')
                        return refuse(settings, field, error, "List its hosts, which `sbxctl presets` shows.",
                                      "a preset cannot be denied");
                if (host_pattern_parse(text, &pattern, error) < 0)
                        return refuse(settings, field, error,
                                      "Write it like example.com, \"*.example.com\" or 192.0.2.1:22.", "%s",
                                      error->message);
        }
        return 0;
}

static int check_mirrors(const Settings *settings, json_t *mirrors, Error *error) {
        const char *preset;
        json_t *url;
        json_object_foreach(mirrors, preset, url) {
                scoped_free char *field = xasprintf("mirrors.%s", preset);
                if (check_url(settings, field, json_string_value(url), error) < 0)
                        return -EINVAL;
        }
        return 0;
}

static int check_gateways(const Settings *settings, const Config *config, Error *error) {
        const char *agent;
        json_t *url;
        json_object_foreach(config->gateways, agent, url) {
                scoped_free char *field = xasprintf("gateways.%s", agent);
                if (check_url(settings, field, json_string_value(url), error) < 0)
                        return -EINVAL;
                if (pin_check(config, agent, json_string_value(url), error) < 0)
                        return settings_blame(settings, field, error);
        }
        return 0;
}

/* Each of the two is 0 unless the file gives it. */
static int settle(const Settings *settings, const char *name, uint64_t *value, uint64_t *limit, uint64_t usual,
                  uint64_t host_has, Error *error) {
        scoped_free char *field = xasprintf("defaults.%s", name);
        if (*limit && *value > *limit)
                return refuse(settings, field, error, "Lower it, or raise the limit.", "is more than limits.%s", name);
        if (!*limit)
                *limit = host_has;
        if (*value > *limit)
                log_warning("%s: %s is more than this host has, so sandboxes get what it has", settings->path, field);
        *value = MIN(*value ? *value : usual, *limit);
        return 0;
}

static int settle_resources(const Settings *settings, Resources *defaults, Resources *limits, Error *error) {
        uint64_t cpus = (uint64_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
        uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / MIB * MIB;
        if (settle(settings, "cpus", &defaults->cpus, &limits->cpus, 2, MIN(cpus, CPUS_MAX), error) < 0 ||
            settle(settings, "memory", &defaults->memory, &limits->memory, 2 * GIB, MIN(memory, MEMORY_MAX), error) < 0)
                return -EINVAL;
        return settle(settings, "disk", &defaults->disk, &limits->disk, 20 * GIB, DISK_MAX, error);
}

/* The form of the no_proxy variable: commas, and no spaces. The document keeps the result. */
static const char *join_hosts(json_t *document, const json_t *hosts) {
        scoped_free char *joined = xstrdup("");
        for (size_t i = 0; i < json_array_size(hosts); i++) {
                scoped_free char *text = xstrdup(json_string_value(json_array_get(hosts, i)));
                char *rest;
                for (char *host = strtok_r(text, ", \t\n", &rest); host; host = strtok_r(NULL, ", \t\n", &rest)) {
                        scoped_free char *start = joined;
                        joined = xasprintf("%s%s%s", start, start[0] ? "," : "", host);
                }
        }
        json_object_set_new(document, "no_proxy", json_string(joined));
        return json_get_string(document, "no_proxy");
}

static int check(const Settings *settings, Config *config, Error *error) {
        config->mirrors = json_object_get(settings->document, "mirrors");
        if (check_url(settings, "mirror", config->image.mirror, error) < 0 ||
            check_url(settings, "security_mirror", config->image.security_mirror, error) < 0 ||
            check_url(settings, "proxy", config->image.proxy, error) < 0 ||
            check_packages(settings, config->image.packages, error) < 0 ||
            check_deny(settings, config->deny, error) < 0 || check_mirrors(settings, config->mirrors, error) < 0 ||
            check_gateways(settings, config, error) < 0 || quotas_resolve(settings, config, error) < 0)
                return -EINVAL;
        if (config->first_uid + config->n_uids - 1 > UID_MAX)
                return refuse(settings, "uid_range", error, NULL, "must end at or below %d", UID_MAX);
        if (config->libvirt_uri && !starts_with(config->libvirt_uri, "qemu:///") &&
            !starts_with(config->libvirt_uri, "qemu+unix:///"))
                return refuse(settings, "libvirt_uri", error, "Use qemu:///system, or leave it out.",
                              "must name a QEMU driver on this host");
        return settle_resources(settings, &config->defaults, &config->limits, error);
}

int config_load(const char *path, const char *helper_dir, Config *config, Error *error) {
        ConfigFile read = { .config = {
                                    .socket_group = "sbx",
                                    .accelerator = "auto",
                                    .transport = "auto",
                                    .distribution = setup_distributions[0],
                                    .first_uid = DEFAULT_FIRST_UID,
                                    .n_uids = 65536,
                                    .request_timeout_ms = 30 * MINUTE_MS,
                                    .session_grant_timeout_ms = MINUTE_MS * 60 * 12,
                                    .idle_timeout_ms = 30 * MINUTE_MS,
                                    .spare = true,
                                    .spare_timeout_ms = MINUTE_MS * 60 * 4,
                                    .audit_bytes = 256 * MIB,
                                    .cache_bytes = 10 * GIB,
                            } };

        scoped_free char *agents_dir = xasprintf("%s/agents", helper_dir);
        scoped_free char *rules_path = xasprintf("%s/monitor.yaml", helper_dir);
        scoped(settings_free) Settings *settings = NULL;
        int r = settings_read(path ? path : DEFAULT_CONFIG_PATH, config_fields, &read, &settings, error);
        if (r == -ENOENT && !path)
                r = settings_parse(DEFAULT_CONFIG_PATH, "", 0, config_fields, &read, &settings, error);
        if (r == 0)
                r = definitions_load(agents_dir, &read.config.agents, error);
        if (r < 0)
                return r;
        json_object_set_new(settings->document, "agents", read.config.agents);
        r = check(settings, &read.config, error);
        if (r == 0)
                r = monitor_rules_load(rules_path, settings, &read.config.monitor, error);
        if (r < 0)
                return r;
        json_object_set_new(settings->document, "monitor", read.config.monitor);

        if (read.no_proxy)
                read.config.image.no_proxy = join_hosts(settings->document, read.no_proxy);
        read.config.apt_mirrors = apt_mirrors_find(&read.config.image);
        json_object_set_new(settings->document, "apt_mirrors", read.config.apt_mirrors);
        read.config.document = json_incref(settings->document);
        *config = read.config;
        return 0;
}

void config_clear(Config *config) {
        json_decref(config->document);
        *config = (Config){ 0 };
}
