/* Carries plain bytes over a link that has turned to frames. */
#pragma once

#include "client/link.h"

/* After session.attach or port.connect: sends what `from` gives and writes the output to `to`, until the last frame.
 * They may be one socket, and are left non-blocking. The guest's error output is shown, escaped. The process must
 * ignore SIGPIPE. */
int stream_join(Link *link, int from, int to, Error *error);
