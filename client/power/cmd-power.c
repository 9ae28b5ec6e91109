/* The commands pause, resume and quota. */
#include <inttypes.h>
#include <stdio.h>

#include "client/power/power.h"
#include "client/print.h"

static int command_pause(Invocation *invocation, Error *error) {
        return link_call(invocation->link, "sandbox.pause", json_pack("{ss}", "sandbox", invocation->sandbox), NULL,
                         error);
}

static int command_resume(Invocation *invocation, Error *error) {
        return link_call(invocation->link, "sandbox.resume", json_pack("{ss}", "sandbox", invocation->sandbox), NULL,
                         error);
}

static ShortText count_format(uint64_t count) {
        ShortText words;
        snprintf(words.text, sizeof(words.text), "%" PRIu64, count);
        return words;
}

static int command_quota(Invocation *invocation, Error *error) {
        static const struct {
                const char *title, *key;
                ShortText (*format)(uint64_t amount);
                const char *meaning;
        } rows[] = {
                { "sandboxes", "sandboxes", count_format, "running or not" },
                { "cpus", "cpus", count_format, "of those that run or are paused" },
                { "memory", "memory_bytes", size_format, "of those that run or are paused" },
                { "disk", "disk_bytes", size_format, "both disks of each at full size, snapshots and your own images" },
        };

        json_auto_t *quota = NULL, *table = json_array();
        int r = link_call(invocation->link, "quota.get", NULL, &quota, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(quota, false);
                return 0;
        }

        table_add(table, "RESOURCE", "USED", "QUOTA", "COUNTS", NULL);
        for (size_t i = 0; i < N_ELEMENTS(rows); i++) {
                const json_t *amount = json_object_get(quota, rows[i].key);
                ShortText limit = json_is_integer(json_object_get(amount, "limit"))
                                          ? rows[i].format(json_get_uint(amount, "limit"))
                                          : (ShortText){ "none" };
                table_add(table, rows[i].title, rows[i].format(json_get_uint(amount, "used")).text, limit.text,
                          rows[i].meaning, NULL);
        }
        table_print(table, "", true);
        return 0;
}

/* clang-format off */
const Command power_commands[] = {
        { "pause", command_pause, "NAME", 1, 1, COMMAND_NAMES_SANDBOX, { 0 },
          "Freeze a sandbox. It keeps its memory and sessions, and uses no CPU.",
          "Folders, rules and secrets can be taken away meanwhile. `stop` and `rm -f` let it run while it shuts down." },
        { "resume", command_resume, "NAME", 1, 1, COMMAND_NAMES_SANDBOX, { 0 },
          "Let a paused sandbox go on." },
        { "quota", command_quota, "[--json]", 0, 0, 0, { json_options },
          "Show how much of your quota you use." },
        { 0 },
};
/* clang-format on */
