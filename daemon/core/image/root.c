#include "daemon/core/image/root.h"

#include "daemon/core/audit.h"
#include "daemon/core/images.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/quota.h"
#include "daemon/core/session.h"
#include "daemon/host/image-use.h"
#include "daemon/host/kept-root.h"
#include "daemon/host/spare-disks.h"

#define UNUSED_ROOT_BYTES (512 * KIB) /* twice a new root disk, and less than any boot leaves */

static bool find_kept(Sandbox *sandbox, Image *image) {
        Host *host = sandbox->daemon->host;
        scoped_free Image *images = NULL;
        size_t count = 0;
        off_loop(image_list(host, &images, &count, NULL));
        for (size_t i = 0; i < count; i++) {
                if (!off_loop(kept_root_exists(host, sandbox->id, &images[i])))
                        continue;
                json_auto_t *details = off_loop(image_details(&images[i]));
                if (image_suits(sandbox, details)) {
                        *image = images[i];
                        return true;
                }
        }
        return false;
}

static int choose_image(Sandbox *sandbox, const ImageWish *wish, Image *image, Error *error) {
        Host *host = sandbox->daemon->host;
        if (sandbox->image) {
                scoped_free char *name = xstrdup(sandbox->image);
                int r = off_loop(image_open(host, name, image, error));
                if (r < 0)
                        return error_set(error, r,
                                         "`sbxctl reset --root` gives it a new root disk, and keeps its home.", "%s",
                                         error->message);
                json_auto_t *details = off_loop(image_details(image));
                if (off_loop(disks_usage(host, sandbox->id)).is_draft || image_suits(sandbox, details) ||
                    find_kept(sandbox, image))
                        return 0;
        }
        return images_ensure_for(sandbox, wish, image, error);
}

int root_choose_image(Sandbox *sandbox, const Caller *caller, Image *image, Error *error) {
        return choose_image(sandbox, &(ImageWish){ .caller = caller, .starting = sandbox }, image, error);
}

static int root_record(Sandbox *sandbox, const Image *image, Error *error) {
        Host *host = sandbox->daemon->host;
        scoped_free char *old = sandbox->image;
        sandbox->image = xstrdup(image->name);
        int r = sandbox_save(sandbox, error);
        if (r < 0) {
                free(sandbox->image);
                sandbox->image = ptr_move(&old);
                return r;
        }
        r = sandbox->ephemeral ? 0 : daemon_sync(sandbox->daemon, error);
        if (r == 0 && old && !streq(old, image->name))
                off_loop_void(image_release(host, old, sandbox->id));
        return r;
}

/* A kill in between leaves a disk that was never written, which is as good over the old image as over the new. */
static int root_replace(Sandbox *sandbox, const Image *image, Error *error) {
        uint64_t bytes = sandbox->resources.disk;
        int r = off_loop(disks_create_root(sandbox->daemon->host, sandbox->id, image, bytes, error));
        return r < 0 ? r : root_record(sandbox, image, error);
}

static int home_replace(Sandbox *sandbox, Error *error) {
        uint64_t bytes = sandbox->resources.disk;
        return off_loop(disks_create_home(sandbox->daemon->host, sandbox->id, bytes, error));
}

bool root_is_used(DisksUsage usage) {
        return usage.root_bytes > UNUSED_ROOT_BYTES;
}

/* A kill during the first start leaves only unused disks. Used ones mean a database from before that start. */
static int check_unused(Sandbox *sandbox, Error *error) {
        Host *host = sandbox->daemon->host;
        if (!root_is_used(off_loop(disks_usage(host, sandbox->id))))
                return 0;

        scoped_free char *hint = xasprintf("Have the administrator move %s/disks/%s to another folder. It then starts "
                                           "with new disks.",
                                           host_settings(host)->state_dir, sandbox->id);
        return error_set(error, EEXIST, hint, "'%s' has disks that are newer than sbxd's database", sandbox->name);
}

static int claim(Sandbox *sandbox, const Image *image, Error *error) {
        return off_loop(image_claim(sandbox->daemon->host, image, sandbox->id, error));
}

static int record_reset(Sandbox *sandbox, const char *action, const char *detail, Error *error) {
        return audit_record(sandbox, &(AuditEntry){ "lifecycle", action, NULL, "allow", "user", detail }, error);
}

static int root_set_aside(Sandbox *sandbox, const Caller *caller, const Image *next, Error *error) {
        Host *host = sandbox->daemon->host;
        bool returns = off_loop(kept_root_exists(host, sandbox->id, next));
        caller_progress(caller,
                        "%s gets %s for its new choice of tools. Its home and shared folders stay. What else was "
                        "installed or changed in it is set aside, and comes back with the earlier choice.",
                        sandbox->name, returns ? "back the root disk that it had" : "a new root disk");
        Image old;
        int r = record_reset(sandbox, "reset root", "its choice of tools has changed", error);
        if (r == 0)
                r = off_loop(image_open(host, sandbox->image, &old, error));
        return r < 0 ? r : off_loop(kept_root_add(host, sandbox->id, &old, error));
}

/* A kept disk comes back last, once the record names its image. After a kill, the next start does that. */
int root_prepare(Sandbox *sandbox, const Caller *caller, const Image *image, Error *error) {
        Host *host = sandbox->daemon->host;
        bool changes = !streq(sandbox->image, image->name);
        scoped(quota_release) QuotaHold *hold = NULL;
        int r = changes ? quota_reserve_root(sandbox, image, true, &hold, error) : 0;
        if (r == 0 && !sandbox->image && (r = check_unused(sandbox, error)) == 0)
                r = home_replace(sandbox, error);
        if (r == 0)
                r = claim(sandbox, image, error);
        if (r == 0 && changes && sandbox->image)
                r = root_set_aside(sandbox, caller, image, error);
        if (r == 0 && changes)
                r = root_replace(sandbox, image, error);
        if (r < 0)
                return r;
        off_loop_void(kept_roots_prune(host, sandbox->id));
        return off_loop(kept_root_restore(host, sandbox->id, image, error));
}

int root_take_over(Sandbox *sandbox, const Image *image, const Vm *spare, Error *error) {
        Host *host = sandbox->daemon->host;
        bool durable = !sandbox->ephemeral;
        scoped(quota_release) QuotaHold *hold = NULL;
        int r = quota_reserve_root(sandbox, image, true, &hold, error);
        if (r == 0)
                r = check_unused(sandbox, error);
        if (r == 0)
                r = off_loop(spare_disks_offer(host, spare, sandbox->id, durable, error));
        if (r == 0)
                r = claim(sandbox, image, error);
        if (r == 0)
                r = root_record(sandbox, image, error);
        return r < 0 ? r : off_loop(spare_disks_give(host, spare, sandbox->id, durable, error));
}

static int check_idle(const Sandbox *sandbox, const Reset *reset, Error *error) {
        if (!reset->force && sessions_running(sandbox) > 0)
                return error_set(error, EBUSY, "End them first, or use --force.", "'%s' has running sessions",
                                 sandbox->name);
        return 0;
}

static int reset_root(Sandbox *sandbox, const Image *image, Error *error) {
        scoped(quota_release) QuotaHold *hold = NULL;
        int r = quota_reserve_root(sandbox, image, false, &hold, error);
        if (r == 0)
                r = record_reset(sandbox, "reset root", image->name, error);
        if (r == 0)
                r = off_loop(kept_roots_remove(sandbox->daemon->host, sandbox->id, error));
        if (r == 0)
                r = claim(sandbox, image, error);
        return r < 0 ? r : root_replace(sandbox, image, error);
}

int sandbox_reset(Sandbox *sandbox, const Caller *caller, const Reset *reset, Error *error) {
        if (!reset->root && !reset->home)
                return error_set(error, EINVAL, "Give --root, --home or both.", "no disk is named");
        if (!sandbox->image)
                return 0;
        if (off_loop(disks_usage(sandbox->daemon->host, sandbox->id)).is_draft)
                return error_set(error, EPERM, "`sbxctl rm -f` ends its build.", "'%s' is a builder", sandbox->name);

        /* The image comes first, so that a build which fails costs nothing. */
        Image image;
        int r = check_idle(sandbox, reset, error);
        if (r == 0 && reset->root)
                r = (reset->keep ? choose_image : images_ensure_for)(sandbox, &(ImageWish){ .caller = caller }, &image,
                                                                     error);
        if (r == 0)
                r = check_idle(sandbox, reset, error);

        scoped(sandbox_unlock) Sandbox *lock = NULL;
        if (r == 0)
                r = sandbox_stop_and_lock(sandbox, "user", "to reset it", &lock, error);
        if (r == 0 && reset->root)
                r = reset->keep ? root_prepare(sandbox, caller, &image, error) : reset_root(sandbox, &image, error);
        if (r == 0 && reset->home && (r = record_reset(sandbox, "reset home", NULL, error)) == 0)
                r = home_replace(sandbox, error);
        if (r == 0)
                sandbox_set_state(sandbox, sandbox->state);
        return r;
}
