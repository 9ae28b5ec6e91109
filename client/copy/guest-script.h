/* Runs a bash script in a guest, with blocking calls for its input and output. All that it prints is hostile. */
#pragma once

#include "client/link.h"

typedef struct GuestScript GuestScript;

/* Starts a stopped sandbox. `arguments` ends with NULL. With `seconds`, the script gets only so long in all; without,
 * it may be silent for LIMIT_COPY_SILENCE_SECONDS. A deadline of `link` goes before both. `link` must outlive
 * the script. */
int guest_script_start(Link *link, const char *sandbox, const char *text, const char *const *arguments,
                       unsigned seconds, GuestScript **script, Error *error);
/* Ends a script that still runs. */
void guest_script_free(GuestScript *script);
DEFINE_SCOPED(GuestScript, guest_script_free);

int guest_script_write(GuestScript *script, const void *data, size_t size, Error *error);
/* Ends the input. Returns 1 once it has added to `output`, and 0 once the script has ended well. */
int guest_script_read(GuestScript *script, struct evbuffer *output, Error *error);
/* Ends the input and waits for the end. *words, unless NULL, gets the output, which must be short. */
int guest_script_finish(GuestScript *script, char **words, Error *error);

/* Ends the scripts with these arguments that an interrupted sbxctl has left waiting for input. */
void guest_script_end_earlier(Link *link, const json_t *sandbox, const char *const *arguments);

/* From now on the first INT, TERM or HUP fails every call that waits for a script, so that its caller can clear up. */
void guest_scripts_catch_signals(void);
/* Ends the program by that signal, if one came. */
void guest_scripts_raise_signal(void);
