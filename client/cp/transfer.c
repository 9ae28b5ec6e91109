#include "client/cp/transfer.h"

#include <string.h>

#include "client/print.h"

#define NAMES_SHOWN 10

static const char script_text[] =
#include "client/cp/guest.sh.inc"
        ;

char *transfer_name(const Transfer *transfer) {
        scoped_free char *path = xstrdup(transfer->source);
        for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
                path[length - 1] = '\0';
        const char *name = strrchr(path, '/') + 1;
        return xstrdup(streq(name, ".") || streq(name, "..") ? "" : name);
}

bool transfer_needs_folder(const Transfer *transfer, bool source_is_folder) {
        return transfer->is_one_of_many || (!source_is_folder && ends_with(transfer->target, "/"));
}

void transfer_leave_out(Transfer *transfer, const char *path, const char *why) {
        scoped_free char *words = xasprintf("%s: %s", path, why);
        text_make_utf8(words);
        if (transfer->n_left_out++ < NAMES_SHOWN)
                json_array_append_new(transfer->left_out, json_string(words));
}

int transfer_start(const Transfer *transfer, const char *const *arguments, GuestScript **script, Error *error) {
        int r = guest_script_start(transfer->link, text_of(transfer->sandbox, "name"), script_text, arguments, 0,
                                   script, error);
        if (r == 0)
                guest_scripts_catch_signals();
        return r;
}
