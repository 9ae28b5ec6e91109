/* A desktop wraps and cuts a body as it likes. So the summary has nothing that a guest chose, the body begins with what
 * gets approved, and the agent's own words come last. */
#include "client/notify/wording.h"

#include <string.h>

#include "client/describe.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/text.h"

#define CHAIN_LINES_MAX 4

typedef struct Body {
        struct evbuffer *text;
        bool markup;
} Body;

/* D-Bus takes no string with one of Unicode's non-characters. */
static bool is_non_character(uint32_t character) {
        return (character >= 0xfdd0 && character <= 0xfdef) || (character & 0xfffe) == 0xfffe;
}

/* Some servers read markup without saying so, so none is ever sent as it is. */
static void add_escaped(Body *body, const char *text, size_t size) {
        uint32_t character;
        for (size_t length; (length = utf8_decode(text, size, &character)) > 0; text += length, size -= length) {
                const char *entity = *text == '<' ? "&lt;" : *text == '>' ? "&gt;" : *text == '&' ? "&amp;" : NULL;
                if (entity && body->markup)
                        evbuffer_add_printf(body->text, "%s", entity);
                else if (entity)
                        evbuffer_add_printf(body->text, "\\x%02x", character);
                else if (is_non_character(character))
                        evbuffer_add_printf(body->text, "\\U%08x", character);
                else
                        evbuffer_add(body->text, text, length);
        }
}

static bool fits(const char *text) {
        scoped_free char *escaped = text_escape(text);
        return !escaped[text_fit(escaped, LIMIT_NOTIFY_TEXT_COLUMNS)];
}

static void add_line(Body *body, const char *before, const char *text, const char *after) {
        scoped_free char *escaped = text_escape(text);
        size_t size = text_fit(escaped, LIMIT_NOTIFY_TEXT_COLUMNS);
        evbuffer_add_printf(body->text, "%s%s", evbuffer_get_length(body->text) ? "\n" : "", before);
        add_escaped(body, escaped, size);
        evbuffer_add_printf(body->text, "%s%s", after, escaped[size] ? " (cut short)" : "");
}

static json_t *finish(Body *body, const char *summary, json_t *buttons) {
        evbuffer_add(body->text, "", 1);
        json_t *wording = json_pack("{ss ss so}", "summary", summary, "body", evbuffer_pullup(body->text, -1),
                                    "buttons", buttons);
        evbuffer_free(body->text);
        return must(wording);
}

static const char *wish(const json_t *request) {
        if (request_is_network(request))
                return json_get_bool(request, "held") ? "to connect to a host" : "for a network rule";
        if (request_is_tool(request))
                return "to call a tool";
        if (request_is_change(request))
                return "to change a file that your host runs";
        if (request_is_monitor(request))
                return json_get_bool(request, "alert") ? "to go on after an alert" : "for what the monitor holds";
        if (!streq(text_of(request, "kind"), "folder"))
                return "for your approval";
        if (json_get_bool(request, "hidden") && json_get_bool(request, "file"))
                return json_get_bool(request, "writable") ? "to read and write a hidden file" : "to read a hidden file";
        if (json_get_bool(request, "file"))
                return json_get_bool(request, "writable") ? "to read and write a file" : "to read a file";
        return json_get_bool(request, "writable") ? "to read and write a folder" : "to read a folder";
}

/* Why one press must not approve it, or NULL. */
static const char *obstacle(const json_t *request) {
        if (json_get_bool(request, "needs_force"))
                return "It may hold your keys, so it cannot be allowed from here.";
        if (json_get_bool(request, "needs_lan"))
                return "That is your own network or machine, so it cannot be allowed from here.";
        if (!fits(text_of(request, "target")) || !fits(text_of(request, "arguments")) ||
            !fits(text_of(request, "change")) || !fits(text_of(request, "summary")))
                return "It is too long to allow from here. `sbxctl requests` shows all of it.";
        return NULL;
}

static json_t *buttons_for(const json_t *request) {
        json_t *buttons = json_object();
        if (!obstacle(request) && !*text_of(request, "problem")) {
                bool once = request_is_tool(request) || request_is_change(request) || request_is_monitor(request) ||
                            json_get_bool(request, "held");
                json_object_set_new(buttons, BUTTON_ALLOW, json_string(once ? "Allow once" : "Allow"));
                if (json_get_bool(request, "writable"))
                        json_object_set_new(buttons, BUTTON_READ_ONLY, json_string("Read-only"));
        }
        json_object_set_new(buttons, BUTTON_DENY, json_string("Deny"));
        return buttons;
}

/* Also where there are buttons: dunst and mako say that they have them, and keep them in a menu. */
static void add_commands(Body *body, const json_t *request) {
        const char *id = text_of(request, "id");
        const char *flag = json_get_bool(request, "needs_force") ? " --force"
                           : json_get_bool(request, "needs_lan") ? " --lan"
                           : json_get_bool(request, "writable")  ? " [--ro]"
                                                                 : "";
        scoped_free char *commands = *text_of(request, "problem")
                                             ? xasprintf("sbxctl deny %s", id)
                                             : xasprintf("sbxctl approve %s%s, or sbxctl deny %s", id, flag, id);
        add_line(body, "Type: ", commands, "");
}

static void add_chain(Body *body, const json_t *chain) {
        size_t count = json_array_size(chain);
        for (size_t i = count - MIN(count, CHAIN_LINES_MAX); i < count; i++)
                add_line(body, "", text_of(json_array_get(chain, i), "text"), "");
}

json_t *wording_of_request(const json_t *request, const char *note, Abilities abilities) {
        Body body = { must(evbuffer_new()), abilities.markup };
        add_line(&body, "", text_of(request, "target"), "");
        if (request_is_monitor(request))
                add_line(&body, "", text_of(request, "summary"), "");
        if (request_is_network(request) && request_caution(request))
                add_line(&body, "That is ", request_caution(request), ".");
        if (*text_of(request, "address"))
                add_line(&body, "It has the private address ", text_of(request, "address"), ".");
        if (*text_of(request, "problem"))
                add_line(&body, "It cannot be approved: ", text_of(request, "problem"), "");
        else if (obstacle(request))
                add_line(&body, "", obstacle(request), "");
        if (note)
                add_line(&body, "", note, "");
        add_commands(&body, request);
        add_chain(&body, json_object_get(request, "chain"));
        if (*text_of(request, "arguments"))
                add_line(&body, "The agent's arguments: ", text_of(request, "arguments"), "");
        if (request_is_change(request))
                add_line(&body, "The change: ", text_of(request, "change"), "");
        if (*text_of(request, "reason"))
                add_line(&body, "The agent says: \"", text_of(request, "reason"), "\"");

        scoped_free char *summary = xasprintf("%s asks %s", text_of(request, "sandbox"), wish(request));
        return finish(&body, summary, abilities.buttons ? buttons_for(request) : json_object());
}

json_t *wording_of_news(const char *summary, const char *text, Abilities abilities) {
        Body body = { must(evbuffer_new()), abilities.markup };
        add_line(&body, "", text, "");
        return finish(&body, summary, json_object());
}
