#include "daemon/core/remedy.h"

#include <string.h>

#include "proto/rule.h"

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_request_line(const char *detail, size_t *method_length) {
        *method_length = strspn(detail, UPPER);
        const char *path = detail + *method_length + 1;
        return *method_length > 0 && starts_with(detail + *method_length, " /") &&
               path[strspn(path, UPPER "abcdefghijklmnopqrstuvwxyz0123456789/._-@%+,:=")] == '\0';
}

char *remedy_command(const char *sandbox, const char *action, const char *target, const char *by, const char *detail) {
        HostPattern pattern;
        if (!sandbox || !target || host_pattern_parse(target, &pattern, NULL) < 0 || !host_is_valid(pattern.host))
                return NULL;

        scoped_free char *rule = host_port_format(pattern.host, pattern.port);
        const char *quote = rule[0] == '[' ? "'" : "";
        scoped_free char *allow = xasprintf("sbxctl allow %s %s%s%s", sandbox, quote, rule, quote);

        size_t length;
        if (streq(action, "request") && streq(by, BY_GATE) && detail && is_request_line(detail, &length))
                return xasprintf("%s --method %.*s --path %s", allow, (int)length, detail, detail + length + 1);
        if (!streq(action, "connect"))
                return NULL;
        if (streq(by, BY_OFFLINE))
                return xasprintf("sbxctl set %s --no-offline", sandbox);
        if (streq(by, BY_PRIVATE))
                return xasprintf("%s --lan", allow);
        return streq(by, BY_NO_RULE) || streq(by, BY_DENIAL) ? ptr_move(&allow) : NULL;
}
