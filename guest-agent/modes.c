#include "guest-agent/modes.h"

#include <string.h>
#include <vterm.h>

#define KEYBOARD_STACK_MAX 8
#define MODE_ORIGIN 6

/* DEC private modes. Those of one group replace each other. */
enum {
        ALONE,
        MOUSE_EVENTS,
        MOUSE_ENCODING
};
static const struct {
        int number, group;
        bool initially;
} private_modes[] = {
        { 1 }, /* application cursor keys */
        { 5 }, /* reverse video */
        { MODE_ORIGIN },
        { 7, ALONE, true },  /* wrapping */
        { 25, ALONE, true }, /* cursor */
        { 9, MOUSE_EVENTS },
        { 1000, MOUSE_EVENTS },
        { 1002, MOUSE_EVENTS },
        { 1003, MOUSE_EVENTS },
        { 1005, MOUSE_ENCODING },
        { 1006, MOUSE_ENCODING },
        { 1015, MOUSE_ENCODING },
        { 1016, MOUSE_ENCODING },
        { 1004 }, /* focus reports */
        { 1007 }, /* the wheel sends arrow keys */
        { 2004 }, /* bracketed paste */
};

/* The kitty keyboard protocol's flags: a base value, and those pushed on top of it. */
typedef struct KeyboardStack {
        int flags[KEYBOARD_STACK_MAX + 1];
        int depth;
} KeyboardStack;

typedef struct ModeState {
        bool changed[N_ELEMENTS(private_modes)];
        bool alternate_screen, application_keypad, insert;
        int modify_other_keys, cursor_style;
        int scroll_top, scroll_bottom; /* from 1; 0 is the edge */
        KeyboardStack keyboard[2];     /* each screen has its own */
} ModeState;

struct Modes {
        VTerm *parser;
        ModeState state;
};

static int argument(const long *arguments, int count, int index, int fallback) {
        if (index >= count || CSI_ARG_IS_MISSING(arguments[index]))
                return fallback;
        return (int)MIN(CSI_ARG(arguments[index]), UINT16_MAX);
}

static void set_private_mode(ModeState *state, int number, bool on) {
        if (number == 47 || number == 1047 || number == 1049)
                state->alternate_screen = on;
        for (size_t i = 0; i < N_ELEMENTS(private_modes); i++) {
                if (private_modes[i].number != number)
                        continue;
                for (size_t j = 0; private_modes[i].group != ALONE && j < N_ELEMENTS(private_modes); j++)
                        if (private_modes[j].group == private_modes[i].group)
                                state->changed[j] = false;
                state->changed[i] = on != private_modes[i].initially;
        }
}

static void keyboard_change(KeyboardStack *stack, char leader, const long *arguments, int count) {
        int value = argument(arguments, count, 0, leader == '<');
        if (leader == '>') {
                if (stack->depth == KEYBOARD_STACK_MAX)
                        memmove(stack->flags, stack->flags + 1, (size_t)stack->depth-- * sizeof(int));
                stack->flags[++stack->depth] = value;
        } else if (leader == '<') {
                if (value > stack->depth)
                        stack->flags[0] = 0;
                stack->depth -= MIN(value, stack->depth);
        } else if (leader == '=') {
                int how = argument(arguments, count, 1, 1), *flags = &stack->flags[stack->depth];
                *flags = how == 2 ? *flags | value : how == 3 ? *flags & ~value : value;
        }
}

static void soft_reset(ModeState *state) {
        set_private_mode(state, 1, false);
        set_private_mode(state, MODE_ORIGIN, false);
        set_private_mode(state, 25, true);
        state->application_keypad = state->insert = false;
        state->scroll_top = state->scroll_bottom = 0;
}

static int on_csi(const char *leader, const long arguments[], int count, const char *intermediate, char command,
                  void *userdata) {
        ModeState *state = userdata;
        int first = argument(arguments, count, 0, 0);
        if (intermediate) {
                if (streq(intermediate, " ") && command == 'q')
                        state->cursor_style = first;
                else if (streq(intermediate, "!") && command == 'p')
                        soft_reset(state);
        } else if (command == 'h' || command == 'l') {
                for (int i = 0; i < count; i++)
                        if (streq(leader, "?"))
                                set_private_mode(state, argument(arguments, count, i, 0), command == 'h');
                        else if (!leader && argument(arguments, count, i, 0) == 4)
                                state->insert = command == 'h';
        } else if (command == 'u' && leader) {
                keyboard_change(&state->keyboard[state->alternate_screen], leader[0], arguments, count);
        } else if ((command == 'm' || command == 'n') && streq(leader, ">") && argument(arguments, count, 0, 4) == 4) {
                state->modify_other_keys = argument(arguments, count, 1, 0);
        } else if (command == 'r' && !leader) {
                state->scroll_top = first;
                state->scroll_bottom = argument(arguments, count, 1, 0);
        }
        return 1;
}

static int on_escape(const char *bytes, size_t size, void *userdata) {
        ModeState *state = userdata;
        if (size == 1 && (bytes[0] == '=' || bytes[0] == '>'))
                state->application_keypad = bytes[0] == '=';
        else if (size == 1 && bytes[0] == 'c')
                *state = (ModeState){ 0 };
        return 1;
}

static int on_text(const char *bytes, size_t size, void *userdata) {
        const char *escape = memchr(bytes, '\033', size);
        return (int)(escape ? (size_t)(escape - bytes) : size);
}

Modes *modes_new(void) {
        static const VTermParserCallbacks callbacks = { .text = on_text, .escape = on_escape, .csi = on_csi };
        Modes *modes = xnew(Modes);
        modes->parser = must(vterm_new(1, 1));
        vterm_set_utf8(modes->parser, true);
        vterm_parser_set_callbacks(modes->parser, &callbacks, &modes->state);
        return modes;
}

void modes_free(Modes *modes) {
        vterm_free(modes->parser);
        free(modes);
}

void modes_feed(Modes *modes, const char *data, size_t size) {
        vterm_input_write(modes->parser, data, size);
}

void modes_resized(Modes *modes) {
        modes->state.scroll_top = modes->state.scroll_bottom = 0;
}

static void keyboard_write(const KeyboardStack *stack, struct evbuffer *out) {
        if (stack->flags[0])
                evbuffer_add_printf(out, "\033[=%du", stack->flags[0]);
        for (int i = 1; i <= stack->depth; i++)
                evbuffer_add_printf(out, "\033[>%du", stack->flags[i]);
}

void modes_write_screen(const Modes *modes, struct evbuffer *out) {
        keyboard_write(&modes->state.keyboard[0], out);
        if (modes->state.alternate_screen) {
                evbuffer_add_printf(out, "\033[?1049h");
                keyboard_write(&modes->state.keyboard[1], out);
        }
}

int modes_write_rest(const Modes *modes, struct evbuffer *out) {
        const ModeState *state = &modes->state;
        int top = MAX(state->scroll_top, 1), origin = 0;
        if (state->scroll_bottom)
                evbuffer_add_printf(out, "\033[%d;%dr", top, state->scroll_bottom);
        else if (top > 1)
                evbuffer_add_printf(out, "\033[%dr", top);

        for (size_t i = 0; i < N_ELEMENTS(private_modes); i++) {
                if (!state->changed[i])
                        continue;
                evbuffer_add_printf(out, "\033[?%d%c", private_modes[i].number, private_modes[i].initially ? 'l' : 'h');
                if (private_modes[i].number == MODE_ORIGIN)
                        origin = top - 1;
        }
        if (state->application_keypad)
                evbuffer_add_printf(out, "\033=");
        if (state->insert)
                evbuffer_add_printf(out, "\033[4h");
        if (state->modify_other_keys)
                evbuffer_add_printf(out, "\033[>4;%dm", state->modify_other_keys);
        if (state->cursor_style)
                evbuffer_add_printf(out, "\033[%d q", state->cursor_style);
        return origin;
}
