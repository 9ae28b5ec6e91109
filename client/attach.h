/* Joins this process's standard streams to a session. */
#pragma once

#include "client/command.h"

typedef enum AttachMode {
        ATTACH_OWN,    /* this command started the session, and stands in for it */
        ATTACH_JOIN,   /* the session has a life of its own */
        ATTACH_OUTPUT, /* only its kept output */
        ATTACH_FOLLOW, /* and what comes after that */
} AttachMode;

extern const Option attach_options[];

/* Returns the status to exit with. Sets *goes_on if the user left the session running. Once for each process. */
int attach(const Invocation *invocation, const char *sandbox, const char *session, AttachMode mode, bool *goes_on,
           Error *error);
