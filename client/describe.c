#include "client/describe.h"

#include "client/print.h"

void say_if_emulated(const json_t *result) {
        if (streq(json_get_string(result, "accelerator"), "emulation"))
                say("This sandbox runs under software emulation, not KVM: it is slower, and a weaker boundary. "
                    "See `sbxctl doctor`.");
}

void say_how_to_return(const char *sandbox, const char *session) {
        say("Detached. The session goes on; `sbxctl attach %s %s` returns to it.", sandbox, session);
}

char *request_summary(const json_t *request) {
        return xasprintf("%s %s (%s)", text_of(request, "kind"), text_of(request, "target"),
                         access_words(json_get_bool(request, "writable")));
}
