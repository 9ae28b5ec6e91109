/* Unpacks the user's files in a guest's home folder, through a session like any other. */
#pragma once

#include "client/link.h"

/* Starts the sandbox if it is stopped. */
int deliver_start(Link *link, const char *sandbox, size_t n_files, char **session, Error *error);
/* Sends the tar archive, and tells the user of files that the guest has changed, which are kept. */
int deliver_finish(const Link *link, const char *sandbox, const char *session, const char *archive, size_t size,
                   Error *error);
