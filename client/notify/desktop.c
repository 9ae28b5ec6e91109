/* What desktop-bus.c and desktop-dialog.c share. */
#include "client/notify/desktop.h"

#include <inttypes.h>

bool popup_equal(const Popup *a, const Popup *b) {
        return a->id == b->id && streq(a->server, b->server);
}

/* A path fits neither in a bus name nor in a file's, so this has its FNV-1a hash. */
char *desktop_claim_name(const char *socket) {
        uint64_t hash = UINT64_C(0xcbf29ce484222325);
        for (const char *c = socket; *c; c++)
                hash = (hash ^ (uint8_t)*c) * UINT64_C(0x100000001b3);
        return xasprintf("sbx.Notify.s%016" PRIx64, hash);
}
