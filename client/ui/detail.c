#include "client/ui/detail.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "client/describe.h"
#include "client/lookup.h"
#include "client/power/power.h"
#include "client/print.h"
#include "proto/units.h"

#define NO_LEAD "        "
#define ACCESS_KINDS 5

/* The heading on a section's first line, and a gap as wide on the others. */
static const char *lead(const Page *section, const char *heading) {
        return section->count == 0 ? heading : NO_LEAD;
}

static void add_folders(Page *section, const json_t *sandbox, bool writable) {
        const char *heading = writable ? "Writes  " : "Reads   ";
        size_t i;
        json_t *grant;
        json_array_foreach(json_object_get(sandbox, "grants"), i, grant)
                if (json_get_bool(grant, "writable") == writable)
                        page_add(section, writable ? STYLE_WARNING : STYLE_PLAIN, lead(section, heading), "%s%s",
                                 json_get_bool(grant, "kept") ? "" : "(for now) ", text_of(grant, "path"));
        if (section->count == 0)
                page_add(section, STYLE_FAINT, heading, "%s", writable ? "no host folder" : "no other host folder");
}

static json_t *rule_words(const json_t *rule) {
        scoped_free char *terms = rule_terms(rule);
        bool passing = streq(text_of(rule, "scope"), "session");
        return json_sprintf("%s%s%s%s%s%s", streq(text_of(rule, "decision"), "deny") ? "not " : "",
                            text_of(rule, "rule"), passing ? " (for now)" : "", *terms ? " (" : "", terms,
                            *terms ? ")" : "");
}

static void add_rules(Page *section, const json_t *sandbox) {
        json_auto_t *rules = json_array();
        size_t i;
        json_t *rule;
        json_array_foreach(json_object_get(sandbox, "rules"), i, rule)
                json_array_append_new(rules, rule_words(rule));
        scoped_free char *listed = texts_join(rules, ", ");
        bool offline = json_get_bool(sandbox, "offline"), asks = json_get_bool(sandbox, "ask") && !offline;
        page_add(section, *listed || offline ? STYLE_PLAIN : STYLE_FAINT, "Network ", "%s%s%s",
                 offline   ? *listed ? "offline, in spite of " : "offline"
                 : *listed ? ""
                           : "no rules",
                 listed, asks ? "; asks about others" : "");
}

static void add_secrets(Page *section, const json_t *sandbox) {
        json_auto_t *names = json_array();
        size_t i;
        json_t *secret;
        json_array_foreach(json_object_get(sandbox, "secrets"), i, secret)
                json_array_append_new(names, json_sprintf("%s%s", text_of(secret, "name"),
                                                          json_get_bool(secret, "set") ? "" : " (no value)"));
        scoped_free char *listed = texts_join(names, ", ");
        page_add(section, *listed ? STYLE_PLAIN : STYLE_FAINT, "Secrets ", "%s", *listed ? listed : "none");
}

static void add_list(Page *page, const char *heading, const json_t *list) {
        scoped_free char *listed = texts_join(list, ", ");
        if (*listed)
                page_add(page, STYLE_PLAIN, heading, "%s", listed);
}

static void add_servers(Page *section, const json_t *sandbox) {
        json_auto_t *names = json_array();
        size_t i;
        json_t *server;
        json_array_foreach(json_object_get(sandbox, "servers"), i, server)
                json_array_append_new(names,
                                      json_sprintf("%s%s", text_of(server, "name"),
                                                   json_get_bool(server, "connected") ? "" : " (not connected)"));
        add_list(section, "MCP     ", names);
}

static void add_ports(Page *page, const json_t *sandbox) {
        json_auto_t *pairs = json_array();
        size_t i;
        json_t *port;
        json_array_foreach(json_object_get(sandbox, "ports"), i, port)
                json_array_append_new(pairs, json_sprintf("%" PRIu64 ":%" PRIu64 "%s%s",
                                                          json_get_uint(port, "host_port"), json_get_uint(port, "port"),
                                                          json_get_bool(port, "shared") ? " (shared)" : "",
                                                          *text_of(port, "problem") ? " (not open)" : ""));
        add_list(page, "Ports   ", pairs);
}

static void add_facts(Page *page, const json_t *sandbox) {
        uint64_t cpus = json_get_uint(sandbox, "cpus");
        if (*text_of(sandbox, "problem"))
                page_add(page, STYLE_BAD, "Problem ", "%s", text_of(sandbox, "problem"));
        if (is_paused(sandbox))
                page_add(page, STYLE_WARNING, "Paused  ", "p lets it go on");
        if (json_get_bool(sandbox, "image_outdated"))
                page_add(page, STYLE_WARNING, "Pending ", "a new root disk, for its new tools");
        if (json_get_bool(sandbox, "restart_needed"))
                page_add(page, STYLE_WARNING, "Pending ", "a restart, for its new size");
        if (*text_of(sandbox, "label"))
                page_add(page, STYLE_PLAIN, "Label   ", "%s", text_of(sandbox, "label"));
        add_ports(page, sandbox);
        add_list(page, "Agents  ", json_object_get(sandbox, "agents"));
        add_list(page, "Tools   ", json_object_get(sandbox, "tools"));
        page_add(page, STYLE_PLAIN, "Size    ", "%" PRIu64 " CPU%s, %s of memory", cpus, cpus == 1 ? "" : "s",
                 size_format(json_get_uint(sandbox, "memory_bytes")).text);
        page_add(page, STYLE_PLAIN, "Disks   ", "root %s, home %s, up to %s each",
                 size_format(json_get_uint(sandbox, "root_disk_bytes")).text,
                 size_format(json_get_uint(sandbox, "home_disk_bytes")).text,
                 size_format(json_get_uint(sandbox, "disk_limit_bytes")).text);
        if (streq(text_of(sandbox, "accelerator"), "emulation"))
                page_add(page, STYLE_PLAIN, "Machine ", "emulated: a weaker boundary");

        size_t i;
        json_t *session;
        json_array_foreach(json_object_get(sandbox, "sessions"), i, session) {
                scoped_free char *command = session_command_text(session);
                if (is_running(session))
                        page_add(page, STYLE_PLAIN, "Session ", "%s: %s", text_of(session, "id"),
                                 *text_of(session, "agent") ? text_of(session, "agent") : command);
        }
}

/* ACCESS_KINDS sections, and one of other facts. */
static void sections_make(Page *sections, const json_t *sandbox, int width) {
        for (size_t i = 0; i <= ACCESS_KINDS; i++)
                sections[i] = (Page){ .width = width };
        add_folders(&sections[0], sandbox, true);
        add_folders(&sections[1], sandbox, false);
        add_rules(&sections[2], sandbox);
        add_secrets(&sections[3], sandbox);
        add_servers(&sections[4], sandbox);
        add_facts(&sections[ACCESS_KINDS], sandbox);
}

/* What is left out is counted, since a list that looks whole would mislead. */
static void section_draw(const Page *section, Area area) {
        size_t rows = (size_t)area.rows;
        screen_page(area, section, 0);
        if (rows == 0 || section->count <= rows)
                return;
        Area last = area_from(area_row(area, area.rows - 1), rows == 1 ? (int)strlen(NO_LEAD) : 0);
        screen_fill(last, STYLE_PLAIN);
        screen_print(last, STYLE_BOLD, "%s%zu %slines; i shows all", rows == 1 ? "" : NO_LEAD,
                     section->count - rows + 1, rows == 1 ? "" : "more ");
}

void detail_draw(const json_t *sandbox, Area area) {
        Page sections[ACCESS_KINDS + 1];
        size_t wanted[ACCESS_KINDS], given[ACCESS_KINDS];
        sections_make(sections, sandbox, area.cols);
        for (size_t i = 0; i < ACCESS_KINDS; i++)
                wanted[i] = sections[i].count;
        lines_share(wanted, given, ACCESS_KINDS, (size_t)area.rows);

        for (size_t i = 0; i < ACCESS_KINDS; i++) {
                section_draw(&sections[i], (Area){ area.top, area.left, (int)given[i], area.cols });
                area.top += (int)given[i];
                area.rows -= (int)given[i];
        }
        screen_page(area, &sections[ACCESS_KINDS], 0);
        for (size_t i = 0; i <= ACCESS_KINDS; i++)
                page_clear(&sections[i]);
}

void detail_describe(const json_t *sandbox, Page *page) {
        Page sections[ACCESS_KINDS + 1];
        sections_make(sections, sandbox, page->width);
        page_add(page, state_style(sandbox), "State   ", "%s", text_of(sandbox, "state"));
        for (size_t i = 0; i <= ACCESS_KINDS; i++)
                page_take(page, &sections[i]);
}

Style state_style(const json_t *sandbox) {
        const char *state = text_of(sandbox, "state");
        return is_running(sandbox)       ? STYLE_GOOD
               : streq(state, "stopped") ? STYLE_FAINT
               : streq(state, "missing") ? STYLE_BAD
                                         : STYLE_WARNING;
}

static ShortText local_clock(const char *time_text) {
        ShortText clock = { "--:--:--" };
        struct tm parts = { 0 };
        if (strptime(time_text, "%Y-%m-%dT%H:%M:%S", &parts) && localtime_r(&(time_t){ timegm(&parts) }, &parts))
                strftime(clock.text, sizeof(clock.text), "%H:%M:%S", &parts);
        return clock;
}

static Style decision_style(const json_t *row) {
        const char *decision = text_of(row, "decision");
        return streq(decision, "deny") ? STYLE_BAD : streq(decision, "ask") ? STYLE_WARNING : STYLE_GOOD;
}

/* What a guest can choose comes last, where it cannot pass for another column. */
static char *log_row_words(const json_t *row) {
        uint64_t count = json_get_uint(row, "count");
        scoped_free char *repeats = count > 1 ? xasprintf("%" PRIu64 " times ", count) : xstrdup("");
        return xasprintf("%-12s %s %s %s%s", text_or_dash(row, "sandbox"), text_of(row, "gate"), text_of(row, "action"),
                         repeats, text_of(row, "target"));
}

void log_row_draw(const json_t *row, Area area) {
        scoped_free char *words = log_row_words(row);
        area = screen_print(area, STYLE_FAINT, "%s ", local_clock(text_of(row, "time")).text);
        area = screen_print(area, decision_style(row), "%-5s ", text_of(row, "decision"));
        screen_print(area, STYLE_PLAIN, "%s", words);
}

void log_row_describe(const json_t *row, Page *page) {
        scoped_free char *words = log_row_words(row), *clock = xasprintf("%s ", local_clock(text_of(row, "time")).text);
        const char *decision = text_of(row, "decision"), *detail = text_of(row, "detail");
        const char *before = !*detail ? "" : streq(decision, "ask") ? "; the agent says: " : "; ";
        page_add(page, streq(decision, "allow") ? STYLE_PLAIN : decision_style(row), clock, "%-5s %s%s%s", decision,
                 words, before, detail);
        if (*text_of(row, "remedy"))
                page_add(page, STYLE_PLAIN, "To allow it: ", "%s", text_of(row, "remedy"));
}
