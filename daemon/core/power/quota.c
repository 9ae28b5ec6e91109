#include "daemon/core/power/quota.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/image/builder.h"
#include "daemon/core/images.h"
#include "daemon/core/machine.h"
#include "daemon/core/power/quota-settings.h"
#include "daemon/host/kept-root.h"
#include "proto/units.h"

#define RAISE_HINT "`sbxctl quota` shows your use, and only the administrator can raise a quota."

struct QuotaHold {
        LIST_ENTRY(QuotaHold) link;
        uid_t user;
        Quota amounts;
};

static LIST_HEAD(, QuotaHold) holds;

/* A measurement that is under way. */
typedef struct Survey {
        LIST_ENTRY(Survey) link;
        uid_t user;
        bool outdated; /* a hold ended meanwhile, and its files may have been missed */
} Survey;

static LIST_HEAD(, Survey) surveys;

static uint64_t excess(uint64_t amount, uint64_t over) {
        return amount > over ? amount - over : 0;
}

static uint64_t root_size(Host *host, const char *name) {
        Image image;
        return image_open(host, name, &image, &(Error){ 0 }) < 0 ? 0 : image.root_size;
}

/* A root disk is never smaller than its image. */
static uint64_t root_excess(Sandbox *sandbox) {
        scoped_free char *name = xstrdup(sandbox->image);
        uint64_t bytes = name ? off_loop(root_size(sandbox->daemon->host, name)) : 0;
        return excess(bytes, sandbox->resources.disk);
}

static uint64_t own_images_bytes(Host *host, uid_t user) {
        scoped_free Image *images = NULL;
        size_t count = 0;
        uint64_t bytes = 0;
        image_list(host, &images, &count, &(Error){ 0 });
        for (size_t i = 0; i < count; i++) {
                json_auto_t *details = image_is_own(&images[i]) ? image_details(&images[i]) : NULL;
                if (image_was_requested_by(details, user))
                        bytes += images[i].disk_bytes;
        }
        return bytes;
}

/* A copy of what is measured of a sandbox, for use off the loop. */
typedef struct Owned {
        char id[ID_SIZE];
        char *image; /* NULL if its root disk does not count */
        uint64_t disk;
} Owned;

static uint64_t owned_bytes(Host *host, const Owned *owned, size_t count) {
        json_auto_t *root_sizes = json_object(); /* by image, since most sandboxes share theirs */
        uint64_t bytes = 0;
        for (size_t i = 0; i < count; i++) {
                const char *image = owned[i].image;
                if (image && !json_object_get(root_sizes, image))
                        json_object_set_new(root_sizes, image, json_integer((json_int_t)root_size(host, image)));
                bytes += disks_kept_bytes(host, owned[i].id);
                bytes += image ? excess(json_get_uint(root_sizes, image), owned[i].disk) : 0;
        }
        return bytes;
}

static uint64_t files_measure_once(Daemon *daemon, uid_t user) {
        scoped_free Owned *owned = NULL;
        size_t count = 0;
        const Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->payer == user) {
                        owned = xreallocarray(owned, count + 1, sizeof(Owned));
                        owned[count] = (Owned){ .image = sandbox->is_builder ? NULL : xstrdup(sandbox->image),
                                                .disk = sandbox->resources.disk };
                        memcpy(owned[count++].id, sandbox->id, ID_SIZE);
                }

        uint64_t bytes = off_loop(own_images_bytes(daemon->host, user) + owned_bytes(daemon->host, owned, count));
        for (size_t i = 0; i < count; i++)
                free(owned[i].image);
        return bytes;
}

/* Waits. The disk that a user has beyond the sizes in their settings. */
static uint64_t files_measure(Daemon *daemon, uid_t user) {
        Survey survey = { .user = user };
        uint64_t bytes;
        LIST_INSERT_HEAD(&surveys, &survey, link);
        do {
                survey.outdated = false;
                bytes = files_measure_once(daemon, user);
        } while (survey.outdated);
        LIST_REMOVE(&survey, link);
        return bytes;
}

/* Disks count with their full size, since a guest can fill them without asking. */
static Quota count_used(const Daemon *daemon, uid_t user, uint64_t file_bytes) {
        Quota used = { .disk = file_bytes };
        const Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link) {
                if (sandbox->payer != user)
                        continue;
                if (!sandbox->is_builder) {
                        used.sandboxes++;
                        used.disk += 2 * sandbox->resources.disk;
                }
                if (sandbox->machine) {
                        used.cpus += sandbox->machine->resources.cpus;
                        used.memory += sandbox->machine->resources.memory;
                }
        }

        const QuotaHold *hold;
        LIST_FOREACH(hold, &holds, link)
                if (hold->user == user) {
                        used.sandboxes += hold->amounts.sandboxes;
                        used.cpus += hold->amounts.cpus;
                        used.memory += hold->amounts.memory;
                        used.disk += hold->amounts.disk;
                }
        return used;
}

/* A user who is over a lowered quota is refused only what would add to it. */
static int check(const Quota *quota, const Quota *used, const Quota *wanted, Error *error) {
        Quota left = { excess(quota->sandboxes, used->sandboxes), excess(quota->cpus, used->cpus),
                       excess(quota->memory, used->memory), excess(quota->disk, used->disk) };
        if (wanted->sandboxes > left.sandboxes)
                return error_set(error, EDQUOT, "Remove one with `sbxctl rm`. " RAISE_HINT,
                                 "your quota of sandboxes is %" PRIu64 ", and you already have %" PRIu64,
                                 quota->sandboxes, used->sandboxes);
        if (wanted->cpus > left.cpus)
                return error_set(error, EDQUOT, "Stop another sandbox, or lower --cpus. " RAISE_HINT,
                                 "%" PRIu64 " CPU%s requested, but your quota of %" PRIu64 " has %" PRIu64 " left",
                                 wanted->cpus, wanted->cpus == 1 ? "" : "s", quota->cpus, left.cpus);
        if (wanted->memory > left.memory)
                return error_set(error, EDQUOT, "Stop another sandbox, or lower --memory. " RAISE_HINT,
                                 "%s of memory requested, but your quota of %s has %s left",
                                 size_format(wanted->memory).text, size_format(quota->memory).text,
                                 size_format(left.memory).text);
        if (wanted->disk > left.disk)
                return error_set(error, EDQUOT,
                                 "Remove a sandbox, snapshot or image, or lower --disk, which counts twice: for root "
                                 "and for home. " RAISE_HINT,
                                 "%s of disk requested, but your quota of %s has %s left",
                                 size_format(wanted->disk).text, size_format(quota->disk).text,
                                 size_format(left.disk).text);
        return 0;
}

int quota_reserve(Daemon *daemon, uid_t user, Quota wanted, QuotaHold **out, Error *error) {
        Quota quota = quota_of(daemon, user);
        /* Nothing waits between the measurement and the hold. */
        Quota used =
                count_used(daemon, user, wanted.disk && quota.disk != QUOTA_NONE ? files_measure(daemon, user) : 0);
        int r = check(&quota, &used, &wanted, error);
        if (r < 0 || !out)
                return r;

        QuotaHold *hold = *out = xnew(QuotaHold);
        *hold = (QuotaHold){ .user = user, .amounts = wanted };
        LIST_INSERT_HEAD(&holds, hold, link);
        return 0;
}

void quota_release(QuotaHold *hold) {
        if (!hold)
                return;
        Survey *survey;
        LIST_FOREACH(survey, &surveys, link)
                survey->outdated |= survey->user == hold->user && hold->amounts.disk > 0;
        LIST_REMOVE(hold, link);
        free(hold);
}

int quota_reserve_start(const Sandbox *sandbox, QuotaHold **hold, Error *error) {
        Quota wanted = { .cpus = sandbox->resources.cpus, .memory = sandbox->resources.memory };
        return quota_reserve(sandbox->daemon, sandbox->payer, wanted, hold, error);
}

static int check_alone(const Daemon *daemon, uid_t user, const Resources *sizes, Error *error) {
        Quota quota = quota_of(daemon, user);
        if (sizes->cpus > quota.cpus)
                return error_set(error, EDQUOT, "Lower --cpus. " RAISE_HINT,
                                 "%" PRIu64 " CPUs requested, but your quota is %" PRIu64, sizes->cpus, quota.cpus);
        if (sizes->memory > quota.memory)
                return error_set(error, EDQUOT, "Lower --memory. " RAISE_HINT,
                                 "%s of memory requested, but your quota is %s", size_format(sizes->memory).text,
                                 size_format(quota.memory).text);
        return 0;
}

int quota_reserve_sandbox(Daemon *daemon, uid_t user, const Resources *sizes, QuotaHold **hold, Error *error) {
        int r = check_alone(daemon, user, sizes, error);
        return r < 0 ? r : quota_reserve(daemon, user, (Quota){ .sandboxes = 1, .disk = 2 * sizes->disk }, hold, error);
}

int quota_reserve_change(const Sandbox *sandbox, const Resources *wanted, QuotaHold **hold, Error *error) {
        Resources raised = { .cpus = wanted->cpus > sandbox->resources.cpus ? wanted->cpus : 0,
                             .memory = wanted->memory > sandbox->resources.memory ? wanted->memory : 0 };
        Quota growth = { .disk = 2 * excess(wanted->disk, sandbox->resources.disk) };
        if (growth.disk && sandbox->is_builder)
                return error_set(error, EBUSY, NULL, "'%s' is a builder, whose disks cannot grow", sandbox->name);
        int r = check_alone(sandbox->daemon, sandbox->payer, &raised, error);
        return r < 0 ? r : quota_reserve(sandbox->daemon, sandbox->payer, growth, hold, error);
}

int quota_reserve_root(Sandbox *sandbox, const Image *image, bool keeps_old, QuotaHold **hold, Error *error) {
        Daemon *daemon = sandbox->daemon;
        if (quota_of(daemon, sandbox->payer).disk == QUOTA_NONE)
                return 0;
        uint64_t bytes = excess(excess(image->root_size, sandbox->resources.disk), root_excess(sandbox));
        if (keeps_old)
                bytes += excess(off_loop(disks_usage(daemon->host, sandbox->id)).root_bytes,
                                off_loop(kept_roots_bytes(daemon->host, sandbox->id)));
        int r = quota_reserve(daemon, sandbox->payer, (Quota){ .disk = bytes }, hold, error);
        return r < 0 ? error_prefix(error, "no room for a root disk over the image %s", image->name) : 0;
}

/* A sandbox with an agent or a toolset gets a root disk as large as a builder's, so that is left room for. */
static uint64_t largest_disk(const Config *config, uint64_t quota) {
        uint64_t beside_root = excess(quota, builder_disk_bytes(config));
        return MIN(quota / 2, beside_root >= DISK_MIN ? beside_root : UINT64_MAX);
}

Resources quota_defaults(Daemon *daemon, uid_t user, bool builder) {
        const Resources *usual = &daemon->config->defaults;
        Quota quota = quota_of(daemon, user), used = builder ? count_used(daemon, user, 0) : (Quota){ 0 };
        return (Resources){
                .cpus = MIN(usual->cpus, MAX(excess(quota.cpus, used.cpus), 1)),
                .memory = MIN(usual->memory, MAX(excess(quota.memory, used.memory), MEMORY_MIN)),
                .disk = MIN(usual->disk, largest_disk(daemon->config, quota.disk)),
        };
}

static json_t *amount(uint64_t used, uint64_t limit) {
        return json_pack("{sI so}", "used", (json_int_t)used, "limit",
                         limit == QUOTA_NONE ? json_null() : json_integer((json_int_t)limit));
}

json_t *quota_describe(Daemon *daemon, uid_t user) {
        Quota quota = quota_of(daemon, user), used = count_used(daemon, user, files_measure(daemon, user));
        return json_pack("{so so so so}", "sandboxes", amount(used.sandboxes, quota.sandboxes), "cpus",
                         amount(used.cpus, quota.cpus), "memory_bytes", amount(used.memory, quota.memory), "disk_bytes",
                         amount(used.disk, quota.disk));
}
