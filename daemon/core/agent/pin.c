#include "daemon/core/agent/pin.h"

#include <string.h>

#include "proto/rule.h"
#include "proto/schema.h"

#define SCHEME "https://"

static json_t *secrets_of(const Config *config, const char *agent) {
        return json_object_get(json_object_get(config->agents, agent), "secrets");
}

const char *pin_gateway(const Config *config, const char *agent) {
        return json_get_string(config->gateways, agent);
}

char *pin_host(const char *url) {
        const char *start = url + strlen(SCHEME);
        return xasprintf("%.*s", (int)strcspn(start, "/"), start);
}

static bool is_denied(const Config *config, const char *url) {
        scoped_free char *text = pin_host(url);
        json_auto_t *denied = pin_denied_hosts(config);
        HostPattern gateway, vendor;
        if (host_pattern_parse(text, &gateway, NULL) < 0)
                return true;
        for (size_t i = 0; i < json_array_size(denied); i++)
                if (host_pattern_parse(json_string_value(json_array_get(denied, i)), &vendor, NULL) == 0 &&
                    host_matches(vendor.host, gateway.host))
                        return true;
        return false;
}

int pin_check(const Config *config, const char *agent, const char *url, Error *error) {
        if (!json_object_get(config->agents, agent))
                return error_set(error, EINVAL, "`sbxctl agents` lists them.", "there is no agent '%s'", agent);
        if (!starts_with(url, SCHEME))
                return error_set(error, EINVAL, "A secret is sent only over TLS.", "must start with " SCHEME);
        if (strpbrk(url, "@?"))
                return error_set(error, EINVAL, "Guests see this URL. Users give their keys with `sbxctl secret set`.",
                                 "must hold no password and no query");
        if (is_denied(config, url))
                return error_set(error, EINVAL, "Name the company's gateway.",
                                 "is at a vendor's own host, which a pin denies");
        return 0;
}

json_t *pin_secret_hosts(const Config *config, const char *secret) {
        json_t *hosts = NULL, *url;
        const char *agent;
        json_object_foreach(config->gateways, agent, url) {
                if (!json_object_get(secrets_of(config, agent), secret))
                        continue;
                scoped_free char *host = pin_host(json_string_value(url));
                hosts = hosts ? hosts : json_array();
                json_array_append_new(hosts, json_string(host));
        }
        return hosts;
}

json_t *pin_denied_hosts(const Config *config) {
        json_t *denied = json_array(), *url, *hosts;
        const char *agent, *secret;
        json_object_foreach(config->gateways, agent, url)
                json_object_foreach(secrets_of(config, agent), secret, hosts)
                        json_array_extend(denied, hosts);
        return denied;
}
