/* The view that asks before something is lost. */
#include "client/ui/views.h"

typedef struct Asking {
        const Confirmation *confirmation;
        json_t *subject;
        Scroll scroll;
} Asking;

static const char *draw(Dashboard *dashboard, void *state, Area area) {
        Asking *asking = state;
        scoped_page page = { .width = area.cols - 2 };
        asking->confirmation->describe(dashboard, asking->subject, &page);
        scroll_draw(&asking->scroll, area, asking->confirmation->title, &page);
        return asking->confirmation->keys;
}

static void take_press(Dashboard *dashboard, void *state, Press press) {
        Asking *asking = state;
        const Confirmation *confirmation = asking->confirmation;
        json_auto_t *subject = json_incref(asking->subject);
        char letter = press_letter(press);
        if (scroll_press(&asking->scroll, press) || !(letter == 'y' || letter == 'n' || press_leaves(press)))
                return;
        overview_open(dashboard);
        if (letter == 'y')
                confirmation->act(dashboard, subject);
}

static void release(void *state) {
        json_decref(((Asking *)state)->subject);
        free(state);
}

void confirm_open(Dashboard *dashboard, const Confirmation *confirmation, json_t *subject) {
        static const View view = { draw, take_press, release };
        Asking *asking = xnew(Asking);
        *asking = (Asking){ confirmation, subject };
        dashboard_show(dashboard, &view, asking);
        dashboard_await_pause(dashboard);
}
