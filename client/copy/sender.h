/* Streams files, as a tar archive, to the input of a script in a guest, and shows how far it has got. */
#pragma once

#include "client/copy/guest-script.h"
#include "client/copy/walk.h"

typedef struct Sender Sender;

/* `total` is the size of all the files, for the progress line. */
Sender *sender_new(GuestScript *script, uint64_t total);
void sender_free(Sender *sender);
DEFINE_SCOPED(Sender, sender_free);

/* Each `name` is a path in the archive. An entry is a file, a folder or a symlink, and loses its set-id bits. */
int sender_add_entry(Sender *sender, const char *name, const WalkEntry *entry, Error *error);
int sender_add_fd(Sender *sender, const char *name, int fd, Error *error);
int sender_add_data(Sender *sender, const char *name, const void *data, size_t size, Error *error);
/* Ends the archive, and waits for the script to end. */
int sender_finish(Sender *sender, Error *error);
