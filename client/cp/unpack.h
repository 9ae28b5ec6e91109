/* Reads a hostile tar archive into a landing. Its first entry stands for the source, whatever its name. If that is a
 * folder, the others are "./PATH". So a guest chooses names only below the one that the user gave. */
#pragma once

#include "client/copy/landing.h"
#include "client/copy/review.h"
#include "client/cp/transfer.h"

typedef struct Unpack {
        Transfer *transfer;
        Landing *landing;
        const char *name;       /* of the source, in the landing. Empty: the landing's folder itself */
        const char *file_fault; /* why the source must not turn out to be a file, or NULL */
        Review review;

        /* Gives the next bytes and their number, which is 0 at the end. */
        ssize_t (*read)(void *userdata, const void **data, Error *error);
        void *userdata;
} Unpack;

int unpack_run(const Unpack *unpack, Error *error);
