#include <inttypes.h>
#include <stdio.h>

#include "client/power/power.h"
#include "client/print.h"

bool is_paused(const json_t *sandbox) {
        return streq(text_of(sandbox, "state"), "paused");
}

static const json_t *figure(const json_t *sandbox, const char *key) {
        return json_object_get(json_object_get(sandbox, "use"), key);
}

ShortText use_cpu_text(const json_t *sandbox) {
        ShortText words = { "-" };
        const json_t *percent = figure(sandbox, "cpu_percent");
        if (json_is_integer(percent))
                snprintf(words.text, sizeof(words.text), "%" PRId64 "%%", (int64_t)json_integer_value(percent));
        return words;
}

ShortText use_memory_text(const json_t *sandbox) {
        const json_t *bytes = figure(sandbox, "memory_bytes");
        return json_is_integer(bytes) ? size_format((uint64_t)json_integer_value(bytes)) : (ShortText){ "-" };
}
