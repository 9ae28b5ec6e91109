/* The copying of one source, either way. */
#pragma once

#include "client/copy/guest-script.h"

typedef struct Transfer {
        Link *link;
        const json_t *sandbox;
        const char *source, *target; /* absolute, and otherwise as typed */
        bool as_root, all_links;
        bool is_one_of_many; /* so the target must be a folder that exists */
        uint64_t max_bytes;
        const json_t *include; /* globs of what is not to be held back */

        uint64_t files, bytes;
        size_t n_left_out;
        json_t *left_out; /* the first few, each with its reason */
        bool has_held_back;
} Transfer;

int upload(Transfer *transfer, Error *error);
int download(Transfer *transfer, Error *error);

/* The name that the source gets in a target folder. It is empty if only the source's content goes there. */
char *transfer_name(const Transfer *transfer);
bool transfer_needs_folder(const Transfer *transfer, bool source_is_folder);
void transfer_leave_out(Transfer *transfer, const char *path, const char *why);
/* `arguments` are those of guest.sh. */
int transfer_start(const Transfer *transfer, const char *const *arguments, GuestScript **script, Error *error);
