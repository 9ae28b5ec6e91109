/* The ways from one view to another. */
#pragma once

#include "client/ui/dashboard.h"

void overview_open(Dashboard *dashboard);

/* With the oldest request. */
void question_open(Dashboard *dashboard);
/* `name` is NULL for a new sandbox. */
void wizard_open(Dashboard *dashboard, const char *name);

typedef enum Reading {
        READING_DETAIL,
        READING_LOG,
        READING_OUTPUT,
        READING_HELP,
} Reading;

void reader_open(Dashboard *dashboard, Reading reading);
bool reader_shows(const Dashboard *dashboard, Reading reading);

/* Asks before something is lost. `subject`, which this takes over, is given to both functions. */
typedef struct Confirmation {
        const char *title, *keys;
        void (*describe)(const Dashboard *dashboard, const json_t *subject, Page *page);
        void (*act)(Dashboard *dashboard, const json_t *subject);
} Confirmation;

void confirm_open(Dashboard *dashboard, const Confirmation *confirmation, json_t *subject);

/* A place in a page that may be longer than its area. Zeroed, it is at the top. */
typedef struct Scroll {
        size_t top;
        bool follows; /* stays at the end as the page grows */
        size_t rows;  /* at the last drawing */
        bool at_end;
} Scroll;

/* Draws a rule with `title`, and the page below it. */
void scroll_draw(Scroll *scroll, Area area, const char *title, const Page *page);
/* Returns whether the press moved it. */
bool scroll_press(Scroll *scroll, Press press);
/* The first of `count` entries to draw in `rows`, so that the one at `selected` is among them. */
size_t scroll_to(size_t selected, size_t count, int rows);
