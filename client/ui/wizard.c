/* The view that creates or edits a sandbox, one step at a time. */
#include <string.h>

#include "client/print.h"
#include "client/ui/actions.h"
#include "client/ui/review.h"
#include "client/ui/views.h"
#include "client/ui/work.h"

#define TITLE_COLS_MAX 28
#define NOTE_ROWS 2

typedef struct Wizard {
        Form *form;    /* NULL until the offer has come */
        json_t *asked; /* the parameters of the task that it waits for, or NULL */
        Step step;
        size_t position; /* among the step's fields */
        Scroll review;
        size_t output_before; /* the lines that tasks had said before it saved */
        bool leaving;         /* Escape was pressed once */
} Wizard;

static const View view;

static const struct {
        const char *name, *prompt;
} steps[] = {
        [STEP_NAME] = { "Name", "What is it called?" },
        [STEP_AGENTS] = { "Agents", "Which agents does it have?" },
        [STEP_TOOLS] = { "Tools", "Which toolsets does its image have?" },
        [STEP_SECRETS] = { "Secrets", "Which secrets may it use? It never sees their values." },
        [STEP_FOLDERS] = { "Folders", "Which folders of this host does it get?" },
        [STEP_NETWORK] = { "Network", "Which hosts may it reach, beyond those of its agents and secrets?" },
        [STEP_SIZE] = { "Size", "How large is it? An empty line changes nothing." },
        [STEP_REVIEW] = { "Save", "" },
};

/* The field at this position of the present step, or NULL. */
static Field *field_at(const Wizard *wizard, size_t position) {
        for (size_t i = 0; i < wizard->form->count; i++) {
                Field *field = wizard->form->fields[i];
                if (field->step == wizard->step && form_asks(wizard->form, field) && position-- == 0)
                        return field;
        }
        return NULL;
}

static void go_to(Wizard *wizard, Step step, const Field *field) {
        wizard->step = step;
        wizard->position = 0;
        while (field && field_at(wizard, wizard->position) != field)
                wizard->position++;
}

/* Shows the end of the text before the cursor, if all of it does not fit. */
static void draw_text(const Field *field, Area area, bool focused) {
        const char *start = field->text, *cursor = field->text + field->cursor;
        for (size_t skip = field->cursor - MIN(field->cursor, 4 * (size_t)area.cols); focused; skip = 1) {
                for (start += skip; ((uint8_t)*start & 0xc0) == 0x80;)
                        start++;
                scoped_free char *before = must(strndup(start, (size_t)(cursor - start))), *shown = shown_copy(before);
                if (shown_width(shown) < area.cols - 1 || start == cursor) {
                        screen_cursor(area_from(area, shown_width(shown)));
                        break;
                }
        }
        screen_print(area, STYLE_PLAIN, "%s", start);
}

static void draw_value(const Form *form, const Field *field, Area area, bool focused) {
        if (field->choices) {
                screen_print(area, STYLE_PLAIN, "< %s >", *field->text ? field->text : "none");
        } else if (field->flags & FIELD_HIDDEN) {
                const char *absent = form_stored_secret(form, field->title) ? "has a value" : "has no value";
                Area rest = screen_print(area, *field->text ? STYLE_PLAIN : STYLE_FAINT, "%s",
                                         *field->text ? "********" : absent);
                if (focused)
                        screen_cursor(*field->text ? rest : area);
        } else if (*field->text || !(field->flags & FIELD_BOX)) {
                draw_text(field, area, focused);
        } else {
                screen_print(area, STYLE_FAINT, "%s", field->note);
        }
}

static void draw_field(const Form *form, const Field *field, Area row, int title_cols, bool focused) {
        row = area_from(row, 1);
        if (field->flags & FIELD_BOX)
                screen_print(row, field->ticked ? STYLE_GOOD : STYLE_PLAIN, "[%c]", field->ticked ? 'x' : ' ');
        Area title = { row.top, row.left + 4, 1, title_cols };
        screen_print(title, focused ? STYLE_SELECTED : STYLE_PLAIN, "%s", field->title);
        draw_value(form, field, area_from(row, title_cols + 6), focused);
}

static void draw_fields(const Wizard *wizard, Area area) {
        size_t count = 0, title_cols = 0;
        for (const Field *field; (field = field_at(wizard, count)); count++)
                title_cols = MIN(MAX(title_cols, strlen(field->title)), TITLE_COLS_MAX);
        size_t at = scroll_to(wizard->position, count, area.rows);
        for (int row = 0; row < area.rows && at < count; row++, at++)
                draw_field(wizard->form, field_at(wizard, at), area_row(area, row), (int)title_cols,
                           at == wizard->position);
        if (count == 0)
                screen_print(area, STYLE_FAINT,
                             " There are none. Your catalogue or `sbxctl secret set` can name some.");
        if (at < count)
                screen_print(area_row(area, area.rows), STYLE_FAINT, "     %zu more below", count - at);
}

static const char *draw_step(const Wizard *wizard, Area area) {
        const Field *field = field_at(wizard, wizard->position);
        scoped_page note = { .width = area.cols - 2 };
        page_add(&note, STYLE_FAINT, "", "%s", field ? field->note : "");
        screen_rule(area, steps[wizard->step].prompt);
        draw_fields(wizard, (Area){ area.top + 1, 0, area.rows - NOTE_ROWS - 2, area.cols });
        screen_page((Area){ area.top + area.rows - NOTE_ROWS, 1, NOTE_ROWS, note.width }, &note, 0);

        if (field && (field->choices || (field->flags & FIELD_BOX)))
                return "Enter:next step|Shift-Tab:back|Esc:cancel|Space:choose|Up/Down:move";
        return "Enter:next step|Shift-Tab:back|Esc:cancel|Up/Down:move|Ctrl-U:empty";
}

static const char *draw_review(Wizard *wizard, Area area) {
        const Field *start = field_at(wizard, 0);
        scoped_page page = { .width = area.cols - 2 };
        review_describe(wizard->form, &page);
        area.rows--;
        scroll_draw(&wizard->review, area, "Is this right?", &page);
        draw_field(wizard->form, start, area_row(area, area.rows), (int)strlen(start->title), true);
        return wizard->asked ? "Esc:stop waiting" : "Enter:save|Shift-Tab:back|Esc:cancel|Space:choose|Up/Down:scroll";
}

static const char *draw(Dashboard *dashboard, void *state, Area area) {
        Wizard *wizard = state;
        if (!wizard->form)
                return "Esc:cancel";

        const json_t *sandbox = form_sandbox(wizard->form);
        screen_print(area, STYLE_BOLD, " %s %s", sandbox ? "Edit" : "New",
                     sandbox ? text_of(sandbox, "name") : "sandbox");
        Area rest = area_row(area, 1);
        for (Step step = 0; step <= STEP_REVIEW; step++)
                rest = screen_print(area_from(rest, 1), step == wizard->step ? STYLE_SELECTED : STYLE_FAINT, "%s",
                                    steps[step].name);
        Area body = { area.top + 2, 0, area.rows - 2, area.cols };
        return wizard->step == STEP_REVIEW ? draw_review(wizard, body) : draw_step(wizard, body);
}

/* The wizard that waits for the task with these parameters, or NULL if the user has left it. */
static Wizard *stop_waiting(Dashboard *dashboard, const json_t *params) {
        Wizard *wizard = dashboard_state(dashboard, &view);
        if (!wizard || wizard->asked != params)
                return NULL;
        json_decref(ptr_move(&wizard->asked));
        return wizard;
}

/* After a failure the wizard stays, with all that was typed. */
static void saved(Dashboard *dashboard, const json_t *plan, json_t *sandbox, const Error *error) {
        Wizard *wizard = stop_waiting(dashboard, plan);
        const char *name = text_of(sandbox, "name");
        if (error) {
                dashboard_say_error(dashboard, error);
                return;
        }
        dashboard_say(dashboard, STYLE_GOOD, "%s %s.", json_object_get(plan, "sandbox") ? "Changed" : "Created", name);
        if (!wizard)
                return;

        bool start = form_field(wizard->form, "start", NULL)->ticked;
        bool has_spoken = dashboard->n_output > wizard->output_before;
        feed_select(&dashboard->feed, name);
        overview_open(dashboard);
        if (start)
                action_start(dashboard, name);
        else if (has_spoken)
                reader_open(dashboard, READING_OUTPUT);
}

static void save(Dashboard *dashboard, Wizard *wizard) {
        json_auto_t *plan = NULL;
        Field *culprit = NULL;
        Error error;
        wizard->output_before = dashboard->n_output;
        if (form_plan(wizard->form, &plan, &culprit, &error) < 0) {
                go_to(wizard, culprit->step, culprit);
                dashboard_say_error(dashboard, &error);
        } else if (job_start(dashboard, "Saving", work_save, json_incref(plan), saved)) {
                wizard->asked = ptr_move(&plan);
        }
}

static void advance(Dashboard *dashboard, Wizard *wizard) {
        json_auto_t *unused = json_object();
        Error error;
        const Field *field;
        for (size_t i = 0; (field = field_at(wizard, i)); i++)
                if (form_read_field(wizard->form, field, unused, &error) < 0) {
                        wizard->position = i;
                        dashboard_say_error(dashboard, &error);
                        return;
                }
        go_to(wizard, wizard->step + 1, NULL);
}

static void leave(Dashboard *dashboard, Wizard *wizard) {
        bool touched = false;
        for (size_t i = 0; wizard->form && i < wizard->form->count; i++)
                touched |= wizard->form->fields[i]->touched;
        if (!touched || wizard->leaving || wizard->asked) {
                overview_open(dashboard);
                return;
        }
        wizard->leaving = true;
        dashboard_say(dashboard, STYLE_WARNING, "Press Esc again to drop what you have entered.");
}

static void take_press(Dashboard *dashboard, void *state, Press press) {
        Wizard *wizard = state;
        if (press.kind == PRESS_ESCAPE || press.kind == PRESS_INTERRUPT) {
                leave(dashboard, wizard);
                return;
        }
        wizard->leaving = false;
        if (wizard->asked)
                return;

        Field *field = field_at(wizard, wizard->position);
        if (field && form_press(wizard->form, field, press))
                return;
        if (press.kind == PRESS_BACK_TAB)
                go_to(wizard, wizard->step - (wizard->step > STEP_NAME), NULL);
        else if (wizard->step == STEP_REVIEW && press.kind == PRESS_ENTER)
                save(dashboard, wizard);
        else if (wizard->step == STEP_REVIEW)
                scroll_press(&wizard->review, press);
        else if (press.kind == PRESS_ENTER || (press.kind == PRESS_TAB && !field_at(wizard, wizard->position + 1)))
                advance(dashboard, wizard);
        else if (press.kind == PRESS_DOWN || press.kind == PRESS_TAB)
                wizard->position += field_at(wizard, wizard->position + 1) != NULL;
        else if (press.kind == PRESS_UP)
                wizard->position -= wizard->position > 0;
}

static void release(void *state) {
        Wizard *wizard = state;
        form_free(wizard->form);
        json_decref(wizard->asked);
        free(wizard);
}

static const View view = { draw, take_press, release };

static void offered(Dashboard *dashboard, const json_t *params, json_t *offer, const Error *error);

static void ask_for_offer(Dashboard *dashboard, Wizard *wizard, const char *name, bool on_terminal) {
        wizard->asked = json_pack("{ss* sb}", "sandbox", name, "on_terminal", on_terminal);
        if (!(on_terminal ? job_start_on_terminal : job_start)(dashboard, "Reading your catalogue", work_offer,
                                                               json_incref(wizard->asked), offered))
                overview_open(dashboard);
}

static void offered(Dashboard *dashboard, const json_t *params, json_t *offer, const Error *error) {
        Wizard *wizard = stop_waiting(dashboard, params);
        if (!wizard)
                return;
        if (!error) {
                wizard->form = form_new(offer);
        } else if (error->code == EACCES && !json_get_bool(params, "on_terminal")) {
                /* A catalogue that a sandbox could write has to be read and accepted. */
                ask_for_offer(dashboard, wizard, json_get_string(params, "sandbox"), true);
        } else {
                dashboard_say_error(dashboard, error);
                overview_open(dashboard);
        }
}

void wizard_open(Dashboard *dashboard, const char *name) {
        Wizard *wizard = xnew(Wizard);
        dashboard_show(dashboard, &view, wizard);
        ask_for_offer(dashboard, wizard, name, false);
}
