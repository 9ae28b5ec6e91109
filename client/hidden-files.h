/* Tells the user which files a sandbox's guards hide, and which they cannot. */
#pragma once

#include "client/link.h"

/* {"hidden", "tracked", "truncated"}, or NULL if the sandbox has no guard or sbxd cannot say. */
json_t *hidden_files_fetch(Link *link, const json_t *sandbox);
/* A few lines on standard error, if there is anything to say. */
void hidden_files_mention(Link *link, const json_t *sandbox);
/* The whole list, as a section of `show`. Accepts NULL. */
void hidden_files_print(const json_t *files);
