/* The view that answers requests. A key answers only the request that is on the screen, and only if it was typed after
 * that was drawn. The guest can withdraw a request and make another, so none takes the place of one that has gone. */
#include <string.h>

#include "client/describe.h"
#include "client/print.h"
#include "client/ui/views.h"
#include "client/ui/work.h"

typedef struct Choice {
        bool approve, read_only, keep, always, lan;
} Choice;

typedef struct Question {
        json_t *shown; /* NULL once it has gone */
        Scroll scroll;
        bool read_to_end, answering;
        Choice choice;
        char *keys;
} Question;

static const View view;

static bool is_kind(const json_t *request, const char *kind) {
        return streq(text_of(request, "kind"), kind);
}

static void show(Dashboard *dashboard, Question *question, json_t *request) {
        json_t *before = question->shown;
        *question = (Question){ .shown = json_incref(request), .keys = question->keys };
        json_decref(before);
        dashboard_await_pause(dashboard);
}

static void show_next(Dashboard *dashboard, Question *question) {
        const json_t *requests = dashboard->feed.requests;
        size_t next = 0;
        for (size_t i = 0; i + 1 < json_array_size(requests); i++)
                if (streq(text_of(json_array_get(requests, i), "id"), text_of(question->shown, "id")))
                        next = i + 1;
        show(dashboard, question, json_array_get(requests, next));
}

/* A request that has changed is a new question. */
static void follow_feed(Dashboard *dashboard, Question *question) {
        json_t *now = feed_request(&dashboard->feed, text_of(question->shown, "id"));
        if (question->shown && !question->answering && !json_equal(now, question->shown))
                show(dashboard, question, now);
}

static void add_quote(Page *page, const char *heading, Style style, const char *text) {
        if (!*text)
                return;
        page_skip_line(page);
        page_add(page, STYLE_PLAIN, "", "%s", heading);
        page_quote(page, style, text);
}

static void add_change(Page *page, const json_t *request) {
        json_auto_t *lines = request_change_lines(request);
        if (json_array_size(lines) == 0)
                return;
        page_skip_line(page);
        page_add(page, STYLE_PLAIN, "", "The change:");
        for (size_t i = 0; i < json_array_size(lines); i++) {
                const char *line = json_string_value(json_array_get(lines, i));
                page_quote(page, line[0] == '+' ? STYLE_GOOD : line[0] == '-' ? STYLE_BAD : STYLE_PLAIN, line);
        }
}

static void add_chain(Page *page, const json_t *request) {
        const json_t *chain = json_object_get(request, "chain");
        add_quote(page, "The monitor says:", STYLE_WARNING, text_of(request, "summary"));
        for (size_t i = 0; i < json_array_size(chain); i++)
                if (i == 0)
                        add_quote(page, "What led to it:", STYLE_PLAIN, text_of(json_array_get(chain, i), "text"));
                else
                        page_quote(page, STYLE_PLAIN, text_of(json_array_get(chain, i), "text"));
}

static char *heading_of(const json_t *request) {
        if (is_kind(request, "folder"))
                return xasprintf("for this %s, %s", request_noun(request),
                                 access_words(json_get_bool(request, "writable")));
        if (request_is_change(request))
                return xstrdup("to change this file, which your host may run");
        if (request_is_network(request))
                return xstrdup(json_get_bool(request, "held") ? "to connect to this host" : "for this network rule");
        return is_kind(request, "tool") ? xstrdup("to call this tool")
                                        : xasprintf("to go on (%s)", text_of(request, "kind"));
}

static void describe(const json_t *request, Page *page) {
        const char *target = text_of(request, "target"), *asked = text_of(request, "asked");
        scoped_free char *heading = heading_of(request);
        page_add(page, STYLE_BOLD, "", "%s asks %s:", text_of(request, "sandbox"), heading);
        page_quote(page, STYLE_WARNING, target);
        if (request_is_network(request) && request_caution(request))
                page_add(page, STYLE_BAD, "", "That is %s.", request_caution(request));
        if (*text_of(request, "address"))
                page_add(page, STYLE_BAD, "", "It has the private address %s, on your own network or machine.",
                         text_of(request, "address"));
        if (json_get_bool(request, "needs_force"))
                page_add(page, STYLE_BAD, "", "It may hold your keys. Only `sbxctl approve %s --force` grants it.",
                         text_of(request, "id"));
        add_quote(page, "It cannot be approved:", STYLE_BAD, text_of(request, "problem"));
        add_quote(page, "The agent's arguments:", STYLE_PLAIN, text_of(request, "arguments"));
        add_change(page, request);
        add_chain(page, request);
        add_quote(page, "The agent wrote it as:", STYLE_PLAIN, streq(asked, target) ? "" : asked);
        add_quote(page, "The agent says:", STYLE_PLAIN, text_of(request, "reason"));
}

static bool waits_for_lan(const Question *question) {
        return json_get_bool(question->shown, "needs_lan") && !question->choice.lan;
}

/* The letters that choose an approval, and their words. */
typedef struct Offer {
        const char *letters, *keys;
} Offer;

static Offer offer_of(const Question *question) {
        const json_t *request = question->shown;
        if (!question->read_to_end)
                return (Offer){ "", "Space:read on|" };
        if (json_get_bool(request, "needs_force") || *text_of(request, "problem"))
                return (Offer){ "", "" };
        if (is_kind(request, "folder"))
                return (Offer){ "ark", "a:approve|r:read-only|k:keep|" };
        if (is_kind(request, "tool"))
                return (Offer){ "ake", "a:this call|k:this sandbox|e:every sandbox|" };
        if (json_get_bool(request, "can_keep"))
                return (Offer){ "ak", "a:approve|k:this sandbox|" };
        if (!request_is_network(request))
                return (Offer){ "a", "a:approve|" };
        if (waits_for_lan(question))
                return (Offer){ "l", "l:allow a private address|" };
        return (Offer){ "ake", json_get_bool(request, "held") ? "a:once|k:this sandbox|e:every sandbox|"
                                                              : "a:this session|k:this sandbox|e:every sandbox|" };
}

static void describe_choice(const Question *question, Page *page) {
        const Choice *choice = &question->choice;
        const json_t *request = question->shown;
        bool ahead = request_is_network(request) && !json_get_bool(request, "held");
        const char *scope = choice->always ? "always" : choice->keep ? "sandbox" : ahead ? "session" : "once";
        if (is_kind(request, "folder"))
                page_add(page, STYLE_WARNING, "", "Press Enter to grant it %s, %s.",
                         access_words(json_get_bool(request, "writable") && !choice->read_only),
                         choice->keep ? "to every session until revoked" : "to the session that asked");
        else if (is_kind(request, "tool") && !streq(scope, "once"))
                page_add(page, STYLE_WARNING, "", "Press Enter to allow this tool %s, with any arguments.",
                         scope_words(scope));
        else
                page_add(page, STYLE_WARNING, "", "Press Enter to allow it %s%s.", scope_words(scope),
                         choice->lan ? ", at a private address" : "");
}

static const char *draw_nothing(const Dashboard *dashboard, Area area) {
        screen_rule(area, "Request");
        screen_print(area_row(area, 1), STYLE_PLAIN, " That request is no longer waiting.");
        return json_array_size(dashboard->feed.requests) > 0 ? "Tab:show another|Esc:back" : "Esc:back";
}

static const char *draw(Dashboard *dashboard, void *state, Area area) {
        Question *question = state;
        follow_feed(dashboard, question);
        if (!question->shown)
                return draw_nothing(dashboard, area);

        scoped_page page = { .width = area.cols - 2 };
        scoped_page choice = { .width = area.cols - 2 };
        scoped_free char *title = xasprintf("Request %s", text_of(question->shown, "id"));
        describe(question->shown, &page);
        if (question->choice.approve)
                describe_choice(question, &choice);
        area.rows -= (int)choice.count;
        scroll_draw(&question->scroll, area, title, &page);
        screen_page((Area){ area.top + area.rows, 1, (int)choice.count, choice.width }, &choice, 0);
        question->read_to_end |= question->scroll.at_end;

        free(question->keys);
        question->keys = xasprintf("%sn:deny|%sEsc:back", offer_of(question).keys,
                                   json_array_size(dashboard->feed.requests) > 1 ? "Tab:next|" : "");
        return question->answering ? "Esc:back" : question->keys;
}

static void answered(Dashboard *dashboard, const json_t *params, json_t *result, const Error *error) {
        const json_t *answer = json_object_get(params, "params");
        const char *id = text_of(answer, "id");
        Question *question = dashboard_state(dashboard, &view);
        if (error)
                dashboard_say_error(dashboard, error);
        else
                dashboard_say(dashboard, STYLE_PLAIN, "%s request %s.",
                              streq(text_of(answer, "decision"), "allow") ? "Approved" : "Denied", id);
        if (!question || !streq(text_of(question->shown, "id"), id))
                return;

        question->answering = false;
        if (error)
                return;
        show_next(dashboard, question);
        if (!question->shown || streq(text_of(question->shown, "id"), id))
                overview_open(dashboard);
}

static void answer(Dashboard *dashboard, Question *question, bool approve) {
        const Choice *choice = &question->choice;
        const char *id = text_of(question->shown, "id");
        json_t *params = approve ? json_pack("{ss ss sb sb sb sb}", "id", id, "decision", "allow", "read_only",
                                             choice->read_only, "keep", choice->keep, "always", choice->always, "lan",
                                             choice->lan)
                                 : json_pack("{ss ss}", "id", id, "decision", "deny");
        question->choice = (Choice){ 0 };
        question->answering = job_start(dashboard, "Answering", work_call,
                                        json_pack("{ss so}", "method", "request.answer", "params", params), answered);
}

/* For a folder, r and k add up. A private address takes a key of its own first. */
static void choose(Question *question, char letter) {
        Choice before = question->choice;
        question->choice = (Choice){ .approve = letter != 'l',
                                     .read_only = letter == 'r' || (letter == 'k' && before.read_only),
                                     .keep = letter == 'k' || (letter == 'r' && before.keep),
                                     .always = letter == 'e',
                                     .lan = json_get_bool(question->shown, "needs_lan") };
}

static void take_press(Dashboard *dashboard, void *state, Press press) {
        Question *question = state;
        char letter = press_letter(press);
        if (press_leaves(press))
                overview_open(dashboard);
        else if (press.kind == PRESS_TAB && json_array_size(dashboard->feed.requests) > 0)
                show_next(dashboard, question);
        else if (!question->shown || question->answering)
                return;
        else if (letter && strchr(offer_of(question).letters, letter))
                choose(question, letter);
        else if (letter == 'n' || (press.kind == PRESS_ENTER && question->choice.approve))
                answer(dashboard, question, letter != 'n');
        else if (!scroll_press(&question->scroll, press))
                question->choice = (Choice){ 0 };
}

static void release(void *state) {
        Question *question = state;
        json_decref(question->shown);
        free(question->keys);
        free(question);
}

static const View view = { draw, take_press, release };

void question_open(Dashboard *dashboard) {
        if (json_array_size(dashboard->feed.requests) == 0) {
                dashboard_say(dashboard, STYLE_PLAIN, "No request is waiting.");
                return;
        }
        Question *question = xnew(Question);
        dashboard_show(dashboard, &view, question);
        show_next(dashboard, question);
}
