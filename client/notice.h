/* Tells an attached user that a request waits. A guest can imitate a notice, so one never takes an answer. */
#pragma once

#include "client/filter.h"
#include "client/watch.h"
#include "client/writer.h"

typedef struct Notice {
        uint64_t due;   /* when to call notice_update() at the latest, or 0 */
        char *covering; /* the request whose notice lies over the guest's top line, or NULL */
} Notice;

/* For a raw terminal. `drew` says that the guest has written since the last call. Returns whether the guest should
 * redraw, to wipe a notice away. */
bool notice_update(Notice *notice, Watch *watch, Filter *filter, bool drew, Writer *writer);
void notice_clear(Notice *notice);

/* For a session without the menu: a line on standard error for each new request. */
void notice_say_new(Watch *watch);
