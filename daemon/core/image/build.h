/* The build of one layer. Callers who ask for the same layer at once share one build, and all see its progress. */
#pragma once

#include "daemon/core/sandbox.h"

#define BUILD_LINES_KEPT 1024

typedef struct BuildOrder {
        char name[IMAGE_NAME_SIZE]; /* without a generation */
        json_t *layer;
        json_t *allow;     /* further rules, as sandbox.create takes them, for a layer that is not shared */
        bool offline;      /* for an offline sandbox: the owner's rules for all sandboxes do not hold */
        Image parent;      /* unless the layer is core */
        uint64_t since_ms; /* an image that was built before this does not count */
        Owner requester;
} BuildOrder;

typedef struct ImageBuild {
        struct ImageBuild *next;
        unsigned references, waiters;
        Daemon *daemon;
        BuildOrder order;
        uint64_t deadline;

        bool cancelled;
        int cancel_fd;    /* readable once it is */
        bool has_turn;    /* counts against its requester's builders */
        Sandbox *builder; /* or NULL */

        Condition changed;
        char *lines[BUILD_LINES_KEPT]; /* a ring */
        size_t n_lines;
        bool done;
        int r;
        Image image;
        Error error;
} ImageBuild;

/* Waits. Gives up when `sandbox` is being stopped, or without a sandbox when the caller goes. The build of core then
 * runs on, and any other ends with the last who waits for it. */
int build_await(Daemon *daemon, const BuildOrder *order, const Caller *caller, Sandbox *sandbox, Image *image,
                Error *error);
void builds_cancel(Daemon *daemon);

/* For the task that does the work. build_check() fails once the build is cancelled or overdue. */
void build_say(ImageBuild *build, const char *format, ...) PRINTF_LIKE(2, 3);
int build_check(const ImageBuild *build, Error *error);

/* The administrator's settings for the core image of a distribution. They outlive a reload. */
ImageSource build_source(const Config *config, const char *distribution);
