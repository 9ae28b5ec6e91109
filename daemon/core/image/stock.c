#include "daemon/core/image/stock.h"

#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/image/build.h"
#include "daemon/core/image/recipe.h"
#include "daemon/core/images.h"
#include "daemon/core/snapshot/snapshot.h"
#include "daemon/core/spare/spare.h"
#include "daemon/host/image-use.h"

static bool is_visible(const Image *image, const json_t *details, uid_t viewer) {
        return !image_is_own(image) || viewer == 0 || image_was_requested_by(details, viewer);
}

/* A later build of the same recipe has taken its place. */
static bool is_superseded(Daemon *daemon, const Image *image) {
        Image newest;
        return off_loop(image_find(daemon->host, image->name, &newest, NULL)) == 0 && !streq(newest.name, image->name);
}

json_t *image_describe(Daemon *daemon, uid_t viewer, const Image *image) {
        json_auto_t *details = off_loop(image_details(image));
        bool superseded = is_superseded(daemon, image);
        json_int_t users = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                users += sandbox->owner == viewer && streq(sandbox->image, image->name);

        json_t *contents = json_object_get(details, "contents");
        scoped_free char *summary = contents_summarise(contents);
        json_t *description = json_pack("{ss sI so sI sb sb ss? ss}", "name", image->name, "disk_bytes",
                                        (json_int_t)image->disk_bytes, "built", json_time(image->built_ms), "sandboxes",
                                        users, "shared", !image_is_own(image), "superseded", superseded, "parent",
                                        json_get_string(details, "parent"), "summary", summary);
        json_object_update(description, contents);
        json_object_del(description, "own_scripts");
        return description;
}

int images_list(Daemon *daemon, uid_t viewer, json_t **list, Error *error) {
        scoped_free Image *images = NULL;
        size_t count = 0;
        int r = off_loop(image_list(daemon->host, &images, &count, error));
        if (r < 0)
                return r;

        *list = json_array();
        for (size_t i = 0; i < count; i++) {
                json_auto_t *details = off_loop(image_details(&images[i]));
                if (is_visible(&images[i], details, viewer))
                        json_array_append_new(*list, image_describe(daemon, viewer, &images[i]));
        }
        return 0;
}

static int check_unused(const Daemon *daemon, uid_t caller, const char *name, Error *error) {
        const Sandbox *sandbox, *user = NULL;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (streq(sandbox->image, name) && (!user || sandbox->owner == caller))
                        user = sandbox;
        if (user && user->owner == caller)
                return error_set(error, EBUSY, "Remove that sandbox, or move it with `sbxctl image update`.",
                                 "%s is in use by your sandbox '%s'", name, user->name);
        if (user)
                return error_set(error, EBUSY, NULL, "%s is in use by another user's sandbox", name);

        for (const ImageBuild *build = daemon->build; build; build = build->next)
                if (streq(build->order.parent.name, name))
                        return error_set(error, EBUSY, "Try again when that has ended.", "%s is in use by a build",
                                         name);
        return 0;
}

int images_remove(Daemon *daemon, uid_t caller, const char *name, Error *error) {
        Image image;
        int r = off_loop(image_open(daemon->host, name, &image, error));
        json_auto_t *details = r == 0 ? off_loop(image_details(&image)) : NULL;
        if (r == -ENOENT || (r == 0 && !is_visible(&image, details, caller)))
                return error_set(error, ENOENT, "`sbxctl image ls` lists them.", "there is no image '%s'", name);
        if (r < 0)
                return r;

        bool may = caller == 0 || image_was_requested_by(details, caller) || is_superseded(daemon, &image);
        r = check_unused(daemon, caller, name, error);
        if (r == 0)
                r = snapshots_check_image(daemon, caller, name, error);
        if (r == 0 && !may)
                return error_set(error, EACCES, "Root can remove it, and so can the user who had it built.",
                                 "%s is shared, and has not been superseded", name);
        if (r == 0)
                r = off_loop(image_remove(daemon->host, &image, error));
        if (r < 0)
                return r;
        spare_drop_image(daemon, name);
        audit_record_for(daemon, caller, NULL, &(AuditEntry){ "lifecycle", "remove image", name, "allow", "user" },
                         NULL);
        return 0;
}

static json_t *started_names(const Daemon *daemon, uid_t owner, const Sandbox *only) {
        json_t *names = json_array();
        const Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == owner && sandbox->image && !sandbox->ephemeral && (!only || sandbox == only))
                        json_array_append_new(names, json_string(sandbox->name));
        return names;
}

int images_update(Daemon *daemon, const Caller *caller, Sandbox *only, json_t **out, Error *error) {
        json_auto_t *names = started_names(daemon, caller->owner->uid, only), *behind = json_array();
        ImageWish wish = { .caller = caller, .update_ms = now_realtime_ms() };
        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                scoped(sandbox_unref) Sandbox *sandbox = NULL;
                if (sandbox_find(daemon, caller->owner->uid, name, &sandbox, NULL) < 0)
                        continue;

                Image image;
                int r = images_ensure_for(sandbox, &wish, &image, error);
                if (r == -ECANCELED)
                        return r;
                if (r < 0)
                        json_array_append_new(
                                behind, json_pack("{ss so}", "sandbox", name, "problem", rpc_error_to_json(error)));
                else if (!streq(image.name, sandbox->image))
                        json_array_append_new(behind, json_pack("{ss ss}", "sandbox", name, "image", image.name));
        }
        *out = ptr_move(&behind);
        return 0;
}
