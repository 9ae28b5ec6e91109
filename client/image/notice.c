/* What other commands say about a sandbox's image. */
#include <inttypes.h>

#include "client/image/image.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/units.h"

void image_mention_age(const json_t *sandbox) {
        uint64_t days = json_get_uint(sandbox, "image_age_days");
        if (days < LIMIT_IMAGE_AGE_DAYS)
                return;
        if (json_get_bool(sandbox, "ephemeral"))
                say("This image is %" PRIu64 " days old. `sbxctl image update`, with the same --agent and --tool, "
                    "builds it anew.",
                    days);
        else
                say("The image of %s is %" PRIu64
                    " days old. `sbxctl image update` builds it anew, and keeps its home.",
                    text_of(sandbox, "name"), days);
}

void image_say_root_loss(const json_t *sandbox) {
        say("  the root disk of %s, and any that were set aside (%s): what was installed in it, and every file "
            "outside its home and shared folders",
            text_of(sandbox, "name"), size_format(json_get_uint(sandbox, "root_disk_bytes")).text);
}

static void say_change(const json_t *sandbox, const char *when) {
        say("%s needs another root disk for its new choice of tools. %s sets aside what was installed in it, and every "
            "file outside its home and shared folders.",
            text_of(sandbox, "name"), when);
        say("They come back with the earlier choice, unless the image %s is removed first.", text_of(sandbox, "image"));
}

void image_mention_change(const json_t *sandbox) {
        if (json_get_bool(sandbox, "image_outdated"))
                say_change(sandbox, "Its next start");
}

int image_confirm_root(const json_t *sandbox, const char *hint, Error *error) {
        const char *name = text_of(sandbox, "name");
        if (json_get_uint(sandbox, "running_sessions") > 0)
                return error_set(error, EBUSY, hint,
                                 "%s needs a new root disk for its new choice of tools, but has running sessions",
                                 name);

        say_change(sandbox, "That");
        if (user_is_present() && !ask(false, "Give %s a new root disk?", name))
                return error_set(error, ECANCELED, hint, "%s was not changed to the new image", name);
        return 0;
}

int image_replace_root(Link *link, const json_t *sandbox, Error *error) {
        return link_call_slow(link, "sandbox.reset",
                              json_pack("{ss sb sb}", "sandbox", text_of(sandbox, "name"), "root", true, "keep", true),
                              NULL, error);
}

int image_settle(Link *link, const json_t *sandbox, Error *error) {
        static const char hint[] =
                "To keep that disk, take the new tools and agents away with `sbxctl set` before its next start.";
        if (!json_get_bool(sandbox, "image_outdated"))
                return 0;
        int r = image_confirm_root(sandbox, hint, error);
        return r < 0 ? r : image_replace_root(link, sandbox, error);
}
