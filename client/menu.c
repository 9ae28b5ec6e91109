/* A guest can make the terminal type: it sends a query, and the reply arrives after the menu has opened. Three things
 * keep that from answering a request. Input is discarded until it has fallen quiet; a reply that comes later still is
 * read as one sequence and ignored; and an approval needs Enter, which no reply contains. */
#include "client/menu.h"

#include <string.h>
#include <unistd.h>

#include "client/describe.h"
#include "client/filter.h"
#include "client/keys.h"
#include "client/print.h"
#include "client/terminal.h"
#include "proto/portable.h"

#define QUIET_MS 100
#define SETTLE_MS_MAX 2000
#define RECONNECT_CHECK_MS 250
#define REASON_LINES_MAX 6
#define ARGUMENT_LINES_MAX 10
#define CHANGE_FRAME_LINES 12 /* of the screen, around a change and its path */
#define CHANGE_LINES_MIN 3
#define CHAIN_LINES_MAX 12
#define MARGIN "  | "

typedef struct Choice {
        bool approve, read_only, keep, always, lan;
} Choice;

typedef struct Menu {
        Watch *watch;
        KeyReader reader;
        json_t *shown;      /* the request on the screen, which is the only one that a key can answer; or NULL */
        bool waits_for_tab; /* a shown request went away, so the user has to ask for the next */
        Choice choice;
        size_t page_start, page_end; /* of a change, in bytes of its escaped lines */
        bool read_to_end;
        char *outcome; /* of the last answer */
        bool closing;
        MenuResult result;
} Menu;

static size_t quote_columns(void) {
        return (size_t)MAX(terminal_size().cols - (int)strlen(MARGIN) - 1, 2);
}

/* Every line starts with the margin, so that no padding lets a guest's words pass for the menu's. */
static void draw_quoted(struct evbuffer *page, const char *text, size_t lines_max) {
        scoped_free char *escaped = text_escape(text);
        size_t columns = quote_columns();
        const char *rest = escaped;
        for (size_t line = 0; *rest && line < lines_max; line++) {
                size_t size = text_fit(rest, columns);
                evbuffer_add_printf(page, MARGIN "%.*s\r\n", (int)size, rest);
                rest += size;
        }
        if (*rest)
                evbuffer_add_printf(page, "  (`sbxctl requests` shows the rest)\r\n");
}

static void draw_folder_question(const Menu *menu, const char *id, struct evbuffer *page) {
        const json_t *request = menu->shown;
        scoped_free char *noun = text_escape(request_noun(request));
        evbuffer_add_printf(page, "Request %s asks for this %s, %s:\r\n", id, noun,
                            access_words(json_get_bool(request, "writable")));
        draw_quoted(page, text_of(request, "target"), SIZE_MAX);

        if (json_get_bool(request, "needs_force"))
                evbuffer_add_printf(page,
                                    "It may hold your keys. Only `sbxctl approve %s --force` grants it.\r\n\r\n"
                                    "  [n] deny\r\n",
                                    id);
        else
                evbuffer_add_printf(page,
                                    "\r\n  [a] approve   [r] approve read-only   [k] approve and keep   [n] deny\r\n");
}

static bool waits_for_lan(const Menu *menu) {
        return json_get_bool(menu->shown, "needs_lan") && !menu->choice.lan;
}

static void draw_network_question(const Menu *menu, const char *id, struct evbuffer *page) {
        const json_t *request = menu->shown;
        bool held = json_get_bool(request, "held");
        scoped_free char *address = text_escape(text_of(request, "address"));
        evbuffer_add_printf(page, "Request %s %s:\r\n", id,
                            held ? "holds a connection to this host" : "asks for this network rule");
        draw_quoted(page, text_of(request, "target"), SIZE_MAX);
        if (request_caution(request))
                evbuffer_add_printf(page, "That is %s.\r\n", request_caution(request));
        if (*address)
                evbuffer_add_printf(page, "It has the private address %s, on your own network or machine.\r\n",
                                    address);

        if (waits_for_lan(menu))
                evbuffer_add_printf(page, "\r\n  [l] allow a private address, and choose for how long   [n] deny\r\n");
        else
                evbuffer_add_printf(page, "\r\n  [a] %s   [k] this sandbox   [e] every sandbox, always   [n] deny\r\n",
                                    held ? "once" : "this session");
}

static void draw_tool_question(const Menu *menu, const char *id, struct evbuffer *page) {
        evbuffer_add_printf(page, "The agent's arguments:\r\n");
        draw_quoted(page, text_of(menu->shown, "arguments"), ARGUMENT_LINES_MAX);
        evbuffer_add_printf(page, "Request %s asks to call this tool:\r\n", id);
        draw_quoted(page, text_of(menu->shown, "target"), SIZE_MAX);
        evbuffer_add_printf(page, "\r\n  [a] once   [k] this sandbox   [e] every sandbox, always   [n] deny\r\n");
}

/* Draws the page that starts at menu->page_start. Pages count in bytes, so that a resize skips nothing. */
static void draw_change(Menu *menu, struct evbuffer *page, size_t room) {
        json_auto_t *lines = request_change_lines(menu->shown);
        size_t columns = quote_columns(), offset = 0;
        for (size_t i = 0; i < json_array_size(lines); i++) {
                scoped_free char *escaped = text_escape(json_string_value(json_array_get(lines, i)));
                size_t length = strlen(escaped), done = menu->page_start > offset ? menu->page_start - offset : 0;
                while (done <= length) {
                        if (room-- == 0) {
                                menu->page_end = offset + done;
                                return;
                        }
                        size_t size = text_fit(escaped + done, columns);
                        evbuffer_add_printf(page, MARGIN "%.*s\r\n", (int)size, escaped + done);
                        done += size + (done + size == length);
                }
                offset += length + 1;
        }
        menu->page_end = 0;
        menu->read_to_end = true;
}

static void draw_change_question(Menu *menu, const char *id, struct evbuffer *page) {
        const char *target = text_of(menu->shown, "target");
        scoped_free char *escaped = text_escape(target);
        int taken = CHANGE_FRAME_LINES + (int)(strlen(escaped) / quote_columns());
        evbuffer_add_printf(page, "Request %s asks to change this file, which your host may run:\r\n", id);
        draw_quoted(page, target, SIZE_MAX);
        evbuffer_add_printf(page, "The change%s:\r\n", menu->page_start ? ", continued" : "");
        draw_change(menu, page, (size_t)MAX(terminal_size().rows - taken, CHANGE_LINES_MIN));
        evbuffer_add_printf(page, "\r\n  %s%s[n] deny\r\n", menu->read_to_end ? "[a] approve   " : "",
                            menu->page_end     ? "[Space] read on   "
                            : menu->page_start ? "[Space] from the top   "
                                               : "");
}

/* The summary comes last and whole, since it names what gets approved. */
static void draw_monitor_question(const Menu *menu, const char *id, struct evbuffer *page) {
        const json_t *request = menu->shown, *chain = json_object_get(request, "chain");
        size_t count = json_array_size(chain), skipped = count - MIN(count, CHAIN_LINES_MAX);
        if (count > 0)
                evbuffer_add_printf(page, "What led to it%s:\r\n", skipped ? " (`sbxctl requests` shows more)" : "");
        for (size_t i = skipped; i < count; i++)
                draw_quoted(page, text_of(json_array_get(chain, i), "text"), 2);
        if (*text_of(request, "arguments")) {
                evbuffer_add_printf(page, "The agent's arguments:\r\n");
                draw_quoted(page, text_of(request, "arguments"), ARGUMENT_LINES_MAX);
        }
        evbuffer_add_printf(page, "Request %s is %s of the monitor:\r\n", id,
                            json_get_bool(request, "alert") ? "an alert" : "a question");
        draw_quoted(page, text_of(request, "summary"), SIZE_MAX);
        evbuffer_add_printf(page, "\r\n  [a] approve   %s[n] deny\r\n",
                            json_get_bool(request, "can_keep") ? "[k] approve for this sandbox   " : "");
}

static bool is_about_folder(const Menu *menu) {
        return streq(text_of(menu->shown, "kind"), "folder");
}

static void draw_confirmation(const Menu *menu, struct evbuffer *page) {
        const Choice *choice = &menu->choice;
        bool once = request_is_tool(menu->shown) || request_is_change(menu->shown) || request_is_monitor(menu->shown) ||
                    json_get_bool(menu->shown, "held");
        const char *scope = choice->always ? "always" : choice->keep ? "sandbox" : once ? "once" : "session";
        if (request_is_tool(menu->shown) && !streq(scope, "once"))
                evbuffer_add_printf(page, "Press Enter to allow it %s, with any arguments. ", scope_words(scope));
        else if (!is_about_folder(menu))
                evbuffer_add_printf(page, "Press Enter to allow it %s%s. ", scope_words(scope),
                                    choice->lan ? ", at a private address" : "");
        else
                evbuffer_add_printf(page, "Press Enter to grant it %s, %s. ",
                                    access_words(json_get_bool(menu->shown, "writable") && !choice->read_only),
                                    choice->keep ? "to every session until revoked" : "to the session that asked");
}

static void draw_request(Menu *menu, struct evbuffer *page) {
        const json_t *request = menu->shown;
        scoped_free char *id = text_escape(text_of(request, "id"));
        if (*text_of(request, "reason")) {
                evbuffer_add_printf(page, "The agent says:\r\n");
                draw_quoted(page, text_of(request, "reason"), REASON_LINES_MAX);
        }
        if (*text_of(request, "problem")) {
                evbuffer_add_printf(page, "It cannot be approved:\r\n");
                draw_quoted(page, text_of(request, "problem"), REASON_LINES_MAX);
        }
        /* Last and whole, since this is what gets approved. */
        if (request_is_tool(request))
                draw_tool_question(menu, id, page);
        else if (request_is_monitor(request))
                draw_monitor_question(menu, id, page);
        else if (request_is_change(request))
                draw_change_question(menu, id, page);
        else
                (request_is_network(request) ? draw_network_question : draw_folder_question)(menu, id, page);
        if (json_array_size(menu->watch->waiting) > 1)
                evbuffer_add_printf(page, "  [Tab] next of %zu requests\r\n", json_array_size(menu->watch->waiting));
}

static void draw(Menu *menu) {
        struct evbuffer *page = must(evbuffer_new());
        scoped_free char *sandbox = text_escape(menu->watch->sandbox), *session = text_escape(menu->watch->session);
        bool entered = terminal_modes() & MODE_ALTERNATE_SCREEN; /* not at first, nor after a suspension */
        terminal_set_modes(MODE_TOUCHED | MODE_ALTERNATE_SCREEN);
        evbuffer_add_printf(page, "%s\033[H\033[2J\033[7m sbxctl menu \033[m sandbox %s, session %s\r\n\r\n",
                            entered ? "" : "\033[?1049h", sandbox, session);
        if (menu->outcome) {
                draw_quoted(page, menu->outcome, REASON_LINES_MAX);
                evbuffer_add_printf(page, "\r\n");
        }

        if (menu->shown)
                draw_request(menu, page);
        else if (json_array_size(menu->watch->waiting) > 0)
                evbuffer_add_printf(page, "  [Tab] show another request\r\n");
        else
                evbuffer_add_printf(page, "%s\r\n\r\n",
                                    menu->watch->reconnect_at ? "sbxd does not answer, so requests cannot be shown."
                                                              : "No request is waiting.");
        evbuffer_add_printf(page, "  [d] detach    [q] back to the session\r\n\r\n");
        if (menu->choice.approve)
                draw_confirmation(menu, page);

        evbuffer_add(page, "", 1);
        terminal_write((const char *)evbuffer_pullup(page, -1));
        evbuffer_free(page);
}

/* Reads rather than flushes: a flush could cut a reply in two, and its tail would look like keys. */
static void discard_input(Menu *menu) {
        struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
        for (uint64_t end = now_monotonic_ms() + SETTLE_MS_MAX; now_monotonic_ms() < end;) {
                char bytes[4096];
                int ready = poll_any(&input, 1, QUIET_MS);
                ssize_t n = ready > 0 ? read(STDIN_FILENO, bytes, sizeof(bytes)) : ready;
                if (n == 0 || (n < 0 && errno != EINTR))
                        return;
                for (ssize_t i = 0; i < n; i++)
                        key_reader_feed(&menu->reader, bytes[i]);
        }
}

/* Keys that were meant for the screen before are not applied to this one. */
static void show(Menu *menu, size_t position) {
        json_decref(menu->shown);
        menu->shown = json_incref(json_array_get(menu->watch->waiting, position));
        menu->choice = (Choice){ 0 };
        menu->waits_for_tab = menu->read_to_end = false;
        menu->page_start = menu->page_end = 0;
        discard_input(menu);
}

static void show_next(Menu *menu) {
        size_t i;
        json_t *request;
        json_array_foreach(menu->watch->waiting, i, request)
                if (request == menu->shown)
                        break;
        show(menu, i + 1 < json_array_size(menu->watch->waiting) ? i + 1 : 0);
}

static void answer(Menu *menu, bool approve) {
        const char *id = text_of(menu->shown, "id");
        const Choice *choice = &menu->choice;
        json_t *params = approve ? json_pack("{ss ss sb sb sb sb}", "id", id, "decision", "allow", "read_only",
                                             choice->read_only, "keep", choice->keep, "always", choice->always, "lan",
                                             choice->lan)
                                 : json_pack("{ss ss}", "id", id, "decision", "deny");
        scoped(link_free) Link *link = link_new(menu->watch->link->socket);
        Error error;
        int r = link_call(link, "request.answer", params, NULL, &error);

        free(menu->outcome);
        menu->choice = (Choice){ 0 };
        if (r < 0) {
                menu->outcome = xasprintf("That failed: %s. %s", error.message, error.hint);
                return;
        }
        menu->outcome = xasprintf("%s request %s.", approve ? "Approved" : "Denied", id);
        watch_forget(menu->watch, id);
        menu->closing = json_array_size(menu->watch->waiting) == 0;
        if (!menu->closing)
                show(menu, 0);
}

/* These four return whether the key was one of their choices. */
static bool choose_for_folder(Menu *menu, char key) {
        Choice *choice = &menu->choice;
        if (json_get_bool(menu->shown, "needs_force") || !strchr("ark", key))
                return false;
        *choice = (Choice){ .approve = true,
                            .read_only = key == 'r' || (key == 'k' && choice->read_only),
                            .keep = key == 'k' || (key == 'r' && choice->keep) };
        return true;
}

static bool choose_for_change(Menu *menu, char key) {
        if (key != ' ' && !(key == 'a' && menu->read_to_end))
                return false;
        menu->choice = (Choice){ .approve = key == 'a' };
        if (key == ' ')
                menu->page_start = menu->page_end;
        return true;
}

static bool choose_for_monitor(Menu *menu, char key) {
        if (key != 'a' && !(key == 'k' && json_get_bool(menu->shown, "can_keep")))
                return false;
        menu->choice = (Choice){ .approve = true, .keep = key == 'k' };
        return true;
}

/* A private address takes a key of its own first, so that the keys which approved the name do not approve it too. */
static bool choose_scope(Menu *menu, char key) {
        if (!strchr(waits_for_lan(menu) ? "l" : "ake", key))
                return false;
        menu->choice = (Choice){ .approve = key != 'l',
                                 .keep = key == 'k',
                                 .always = key == 'e',
                                 .lan = json_get_bool(menu->shown, "needs_lan") };
        return true;
}

static void take_key(Menu *menu, char key) {
        bool (*choose)(Menu *, char) = request_is_change(menu->shown)    ? choose_for_change
                                       : request_is_monitor(menu->shown) ? choose_for_monitor
                                       : is_about_folder(menu)           ? choose_for_folder
                                                                         : choose_scope;
        if (menu->shown && choose(menu, key))
                return;

        if (key == 'd' || key == 'q' || key == KEY_ESCAPE || key == KEY_INTERRUPT) {
                menu->closing = true;
                menu->result = key == 'd' ? MENU_DETACH : MENU_BACK;
        } else if (menu->choice.approve && key == '\r') {
                answer(menu, true);
        } else if (menu->shown && key == 'n') {
                answer(menu, false);
        } else if (key == '\t') {
                show_next(menu);
        } else {
                menu->choice = (Choice){ 0 };
        }
}

/* One byte at a time, so that nothing read is left over when the screen changes. Returns whether it was a key. */
static bool take_input(Menu *menu) {
        char byte;
        ssize_t n = read(STDIN_FILENO, &byte, 1);
        if (n < 0 && (errno == EINTR || errno == EAGAIN))
                return false;
        char key = (char)(n == 1 ? key_reader_feed(&menu->reader, byte) : 'd');
        if (key)
                take_key(menu, key);
        return key;
}

/* Returns whether the screen is out of date. */
static bool take_news(Menu *menu, bool readable) {
        Watch *watch = menu->watch;
        size_t before = json_array_size(watch->waiting);
        bool was_away = watch->reconnect_at;
        watch_update(watch, readable);

        /* The guest can withdraw a request and make another, so none takes the place of one that the user has read. */
        bool gone = menu->shown && !watch_find(watch, text_of(menu->shown, "id"));
        if (gone) {
                free(menu->outcome);
                menu->outcome = xasprintf("Request %s is no longer waiting.", text_of(menu->shown, "id"));
                json_decref(ptr_move(&menu->shown));
                menu->choice = (Choice){ 0 };
                menu->waits_for_tab = true;
        } else if (!menu->shown && !menu->waits_for_tab && json_array_size(watch->waiting) > 0) {
                show(menu, 0);
        }
        return gone || before != json_array_size(watch->waiting) || was_away != (watch->reconnect_at > 0);
}

/* Returns whether the screen is out of date. */
static bool take_turn(Menu *menu) {
        struct pollfd fds[] = { { STDIN_FILENO, POLLIN }, { menu->watch->link->fd, POLLIN } };
        int timeout = menu->reader == READER_ESCAPE ? QUIET_MS : menu->watch->reconnect_at ? RECONNECT_CHECK_MS : -1;
        int ready = poll_any(fds, N_ELEMENTS(fds), timeout);
        if (ready < 0)
                return true; /* resized or resumed */
        if (ready == 0 && menu->reader == READER_ESCAPE)
                take_key(menu, KEY_ESCAPE);
        return fds[0].revents ? take_input(menu) : take_news(menu, fds[1].revents);
}

MenuResult menu_run(Watch *watch, const char *pending, size_t n_pending) {
        Menu menu = { .watch = watch };
        for (size_t i = 0; i < n_pending; i++)
                key_reader_feed(&menu.reader, pending[i]);
        terminal_reset_modes();
        show(&menu, 0);

        for (bool stale = true; !menu.closing; stale = take_turn(&menu))
                if (stale)
                        draw(&menu);

        terminal_reset_modes();
        json_decref(menu.shown);
        free(menu.outcome);
        return menu.result;
}
