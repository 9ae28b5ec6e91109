/* Reading and checking the log of decisions. */
#include <inttypes.h>
#include <stdio.h>

#include "client/command.h"
#include "client/print.h"
#include "client/settings.h"
#include "proto/limits.h"

#define PRUNED_WORDS "Rows %" PRIu64 " to %" PRIu64 " are gone: they were pruned to keep the log within audit_size."

static void print_row(const json_t *row, bool with_remedy) {
        const char *target = text_of(row, "target"), *detail = text_of(row, "detail");
        uint64_t count = json_get_uint(row, "count");
        scoped_free char *repeats = count > 1 ? xasprintf("  (%" PRIu64 " times)", count) : xstrdup("");
        /* The detail of a question is the reason that the agent gave. */
        scoped_free char *note = !*detail ? xstrdup("")
                                 : streq(text_of(row, "decision"), "ask")
                                         ? xasprintf("  the agent says: \"%s\"", detail)
                                         : xasprintf("  (%s)", detail);

        /* What a guest can choose comes last, where it cannot pass for another column. */
        print_line("%4" PRIu64 "  %s  %-12s  %-10s  %-5s  %-18s  by %-8s  %s%s%s", json_get_uint(row, "seq"),
                   text_of(row, "time"), text_or_dash(row, "sandbox"), text_of(row, "gate"), text_of(row, "decision"),
                   text_of(row, "action"), text_or_dash(row, "by"), target, repeats, note);
        if (with_remedy && *text_of(row, "remedy"))
                print_line("      To allow it: %s", text_of(row, "remedy"));
}

/* Where the next page begins. */
typedef struct Cursor {
        uint64_t after;
        unsigned last; /* unless 0, only so many of the newest rows are wanted */
} Cursor;

static int print_new_rows(const Invocation *invocation, Cursor *cursor, Error *error) {
        for (;;) {
                json_auto_t *page = NULL;
                json_t *params = json_pack("{ss* sb sI so*}", "sandbox", invocation->sandbox, "denied",
                                           option_given(invocation, "denied"), "after", (json_int_t)cursor->after,
                                           "last", cursor->last ? json_integer(cursor->last) : NULL);
                int r = link_call(invocation->link, "audit.list", params, &page, error);
                if (r < 0)
                        return r;

                uint64_t pruned = json_get_uint(page, "pruned");
                if (pruned > cursor->after && !cursor->last)
                        say(PRUNED_WORDS, cursor->after + 1, pruned);
                *cursor = (Cursor){ .after = MAX(cursor->after, pruned) };

                size_t i;
                json_t *row;
                json_array_foreach(json_object_get(page, "rows"), i, row) {
                        if (option_given(invocation, "json"))
                                print_json(row, true);
                        else
                                print_row(row, option_given(invocation, "denied"));
                        cursor->after = json_get_uint(row, "seq");
                }
                if (fflush(stdout) != 0)
                        return error_system(error, errno, "cannot write the output");
                if (!json_is_integer(json_object_get(page, "next")))
                        return 0;
                cursor->after = json_get_uint(page, "next");
        }
}

/* An event only says when to list again, so no row is missed or repeated, even across a restart of sbxd. */
static int follow(const Invocation *invocation, Cursor *cursor, Error *error) {
        int r = link_call(invocation->link, "events.subscribe", json_pack("{s[s]}", "types", "audit"), NULL, error);
        while (r == 0) {
                r = print_new_rows(invocation, cursor, error);
                if (r == 0)
                        r = link_wait_event(invocation->link, error);
        }
        return r;
}

static void print_summary(const json_t *summary) {
        uint64_t first = json_get_uint(summary, "first");
        print_line("The log is intact. Rows checked: %" PRIu64 ".", json_get_uint(summary, "rows"));
        if (first > 1)
                print_line(PRUNED_WORDS, UINT64_C(1), first - 1);
        if (first > 0)
                print_line("The last is row %" PRIu64 ", with the hash %s.", json_get_uint(summary, "last"),
                           text_of(summary, "hash"));
}

static int verify(const Invocation *invocation, Error *error) {
        if (invocation->sandbox || option_given(invocation, "denied") || option_given(invocation, "last") ||
            option_given(invocation, "follow"))
                return error_usage(error, NULL,
                                   "--verify checks the whole log, so it takes no NAME, --denied, --last or --follow");

        json_auto_t *result = NULL;
        int r = link_call(invocation->link, "audit.verify", NULL, &result, error);
        if (r == 0 && option_given(invocation, "json"))
                print_json(result, true);
        else if (r == 0)
                print_summary(result);
        return r;
}

static int command_log(Invocation *invocation, Error *error) {
        if (option_given(invocation, "verify"))
                return verify(invocation, error);

        Cursor cursor = { 0 };
        const char *last = option_value(invocation, "last");
        if (last && !number_parse(last, LIMIT_AUDIT_PAGE_ROWS, &cursor.last))
                return error_usage(error, NULL, "--last takes a number from 1 to %d", LIMIT_AUDIT_PAGE_ROWS);
        if (!option_given(invocation, "follow"))
                return print_new_rows(invocation, &cursor, error);

        int r;
        do
                r = follow(invocation, &cursor, error);
        while (link_recover(invocation->link, error));
        return r;
}

static const Option log_options[] = {
        { "denied", 0, NULL, "Only what was refused, with the command that would allow it." },
        { "last", 0, "N", "Only the newest N rows, up to 1000." },
        { "follow", 'f', NULL, "Go on printing decisions as they are made." },
        { "verify", 0, NULL, "Check the log's chain of hashes instead." },
        { 0 },
};

/* clang-format off */
const Command audit_commands[] = {
        { "log", command_log, "[NAME] [--denied] [--last N] [--follow] [--verify] [--json]", 0, 1, COMMAND_NAMES_SANDBOX,
          { log_options, json_options },
          "Show each decision, oldest first.",
          "With --json, each line is one object." },
        { 0 },
};
/* clang-format on */
