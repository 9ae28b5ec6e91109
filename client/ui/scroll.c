/* Moving through a page or a list that is longer than its area. */
#include "client/ui/views.h"

void scroll_draw(Scroll *scroll, Area area, const char *title, const Page *page) {
        scroll->rows = (size_t)(area.rows - 1);
        size_t last_top = page->count - MIN(page->count, scroll->rows);
        scroll->top = scroll->follows ? last_top : MIN(scroll->top, last_top);
        scroll->at_end = scroll->top == last_top;

        screen_rule(area, title);
        scoped_free char *place =
                xasprintf(" lines %zu-%zu of %zu ", scroll->top + 1, scroll->top + scroll->rows, page->count);
        if (last_top > 0)
                screen_print_right((Area){ area.top, area.left, 1, area.cols - 1 }, STYLE_BOLD, place);
        screen_page((Area){ area.top + 1, area.left + 1, area.rows - 1, area.cols - 1 }, page, scroll->top);
}

bool scroll_press(Scroll *scroll, Press press) {
        char letter = press_letter(press);
        if (press.kind == PRESS_UP || letter == 'k')
                scroll->top -= MIN(scroll->top, 1);
        else if (press.kind == PRESS_DOWN || letter == 'j')
                scroll->top++;
        else if (press.kind == PRESS_PAGE_UP)
                scroll->top -= MIN(scroll->top, scroll->rows);
        else if (press.kind == PRESS_PAGE_DOWN || letter == ' ')
                scroll->top += scroll->rows;
        else if (press.kind == PRESS_HOME)
                scroll->top = 0;
        else if (press.kind != PRESS_END)
                return false;
        scroll->follows = press.kind == PRESS_END;
        return true;
}

size_t scroll_to(size_t selected, size_t count, int rows) {
        size_t centred = selected - MIN(selected, (size_t)rows / 2);
        return MIN(centred, count - MIN(count, (size_t)rows));
}
