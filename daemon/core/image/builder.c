#include "daemon/core/image/builder.h"

#include <stdio.h>

#include "daemon/core/image/recipe.h"
#include "daemon/core/image/step.h"
#include "daemon/core/images.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/network.h"
#include "daemon/core/power/quota-settings.h"
#include "daemon/core/power/quota.h"
#include "daemon/host/image-draft.h"
#include "proto/log.h"

#define TURN_CHECK_MS 250
#define SHUTDOWN_TIMEOUT_MS 180000

static const Owner *builder_owner(const ImageBuild *build) {
        static const Owner root = { 0 };
        return json_get_bool(build->order.layer, "shared") ? &root : &build->order.requester;
}

static bool turn_is_free(const ImageBuild *build) {
        unsigned working = 0;
        for (const ImageBuild *other = build->daemon->build; other; other = other->next)
                working += other->has_turn && other->order.requester.uid == build->order.requester.uid;
        return working < LIMIT_IMAGE_BUILDS;
}

/* Returns the draft's lock. */
static int take_turn(ImageBuild *build, Error *error) {
        for (bool told = false;; told = true) {
                int r = build_check(build, error);
                if (r < 0)
                        return r;
                build->has_turn = turn_is_free(build);
                r = build->has_turn ? off_loop(image_draft_open(build->daemon->host, build->order.name, error))
                                    : -EBUSY;
                if (r != -EBUSY)
                        return r;

                build->has_turn = false;
                if (!told)
                        build_say(build, "Waiting for another build to end");
                task_wait(&(Condition){ 0 }, deadline_in(TURN_CHECK_MS));
        }
}

static int count_requested(Host *host, uid_t requester, Error *error) {
        scoped_free Image *images = NULL;
        size_t count = 0;
        int r = image_list(host, &images, &count, error);
        for (size_t i = 0; r >= 0 && i < count; i++) {
                json_auto_t *details = image_details(&images[i]);
                r += image_was_requested_by(details, requester);
        }
        return r;
}

static int check_quota(ImageBuild *build, Error *error) {
        int count = off_loop(count_requested(build->daemon->host, build->order.requester.uid, error));
        if (count >= LIMIT_IMAGES_PER_USER)
                return error_set(error, EDQUOT, "Remove some with `sbxctl image rm`.",
                                 "you already have had %d images built", count);
        if (count < 0 || json_get_bool(build->order.layer, "shared"))
                return MIN(count, 0);
        /* Its size is not known yet, but it begins as a copy of the image below. */
        return quota_reserve(build->daemon, build->order.requester.uid,
                             (Quota){ .disk = build->order.parent.disk_bytes }, NULL, error);
}

/* Where a host has a rule of each kind, the later holds. */
static json_t *builder_rules(const ImageBuild *build) {
        const json_t *hosts = json_object_get(build->order.layer, "hosts");
        json_t *rules = json_array();
        for (size_t i = 0; i < json_array_size(hosts); i++)
                json_array_append_new(rules, json_pack("{sO}", "rule", json_array_get(hosts, i)));
        if (!json_get_bool(build->order.layer, "shared"))
                json_array_extend(rules, build->order.allow);
        return rules;
}

uint64_t builder_disk_bytes(const Config *config) {
        return MIN(LIMIT_IMAGE_GIB * GIB, config->limits.disk);
}

/* Its requester decides what the builder of an own image writes. */
static uint64_t disk_choose(const ImageBuild *build) {
        if (json_get_bool(build->order.layer, "shared"))
                return builder_disk_bytes(build->daemon->config);
        Quota quota = quota_of(build->daemon, build->order.requester.uid);
        return MIN(builder_disk_bytes(build->daemon->config), quota.disk / 2);
}

static int builder_create(ImageBuild *build, Error *error) {
        char digits[9];
        random_hex(digits, sizeof(digits));
        scoped_free char *name = xasprintf("builder-%s", digits);
        scoped_free char *label = xasprintf("builds the image %s", build->order.name);
        json_auto_t *rules = builder_rules(build);
        SandboxSettings settings = {
                .label = label,
                .allow = rules,
                .builds_for = &build->order.requester,
                .resources.disk = disk_choose(build),
        };
        int r = sandbox_create(build->daemon, builder_owner(build), name, true, &settings, &build->builder, error);
        if (r < 0)
                return r;
        build->builder->held = true;
        if (build->order.offline && !json_get_bool(build->order.layer, "shared")) {
                build->builder->network->without_owner_rules = true;
                json_decref(ptr_move(&build->builder->network->compiled));
        }
        sandbox_review_idleness(build->builder);
        return 0;
}

static int builder_make_disks(ImageBuild *build, Error *error) {
        Sandbox *builder = build->builder;
        Host *host = build->daemon->host;
        uint64_t bytes = builder->resources.disk;
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = sandbox_lock(builder, &lock, error);
        if (r == 0 && builder->image)
                return error_set(error, EBUSY, "Try again.", "its builder was started from outside");
        if (r == 0)
                r = off_loop(disks_create_draft(host, builder->id, &build->order.parent, bytes, error));
        if (r == 0)
                r = off_loop(disks_create_home(host, builder->id, bytes, error));
        if (r < 0)
                return r;
        builder->image = xstrdup(build->order.parent.name);
        return sandbox_save(builder, error);
}

static int builder_work(ImageBuild *build, Error *error) {
        const json_t *steps = json_object_get(build->order.layer, "steps");
        Caller caller = { builder_owner(build) };
        int r = step_run(build, &caller, "begin", NULL, error);
        for (size_t i = 0; r == 0 && i < json_array_size(steps); i++) {
                const json_t *step = json_array_get(steps, i);
                r = step_run(build, &caller, json_object_get(step, "script") ? "script" : "packages", step, error);
        }
        return r < 0 ? r : step_run(build, &caller, "finish", NULL, error);
}

/* Unlike an ordinary stop, this must know that the disk is clean. */
static int builder_shut_down(ImageBuild *build, Error *error) {
        Sandbox *builder = build->builder;
        if (!builder->machine)
                return error_set(error, EIO, "Try again.", "its builder was stopped");
        scoped(machine_unref) Machine *machine = machine_ref(builder->machine);
        int r = guest_call(machine, "guest.shutdown", NULL, SHUTDOWN_TIMEOUT_MS, NULL, error);
        if (r == 0)
                machine_halt(machine, false);
        return r;
}

static int builder_hand_in(ImageBuild *build, Error *error) {
        Sandbox *builder = build->builder;
        const Image *parent = &build->order.parent;
        build_say(build, "Writing the disk image");
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = sandbox_stop_and_lock(builder, "sbxd", "its build is done", &lock, error);
        scoped(quota_release) QuotaHold *hold = NULL;
        if (r == 0 && !json_get_bool(build->order.layer, "shared")) {
                Quota wanted = { .disk = off_loop(disks_usage(build->daemon->host, builder->id)).root_bytes };
                r = quota_reserve(build->daemon, builder->payer, wanted, &hold, error);
        }
        if (r < 0)
                return r;

        json_auto_t *below = off_loop(image_details(parent));
        json_auto_t *details =
                must(json_pack("{sI ss sI so}", "requester", (json_int_t)build->order.requester.uid, "parent",
                               parent->name, "base_built", (json_int_t)image_base_built_ms(parent, below), "contents",
                               json_deep_copy(json_object_get(build->order.layer, "contents"))));
        return off_loop(image_draft_finish(build->daemon->host, build->order.name, parent, builder->id, details,
                                           &build->image, error));
}

static int (*const steps[])(ImageBuild *build, Error *error) = {
        check_quota, builder_create, builder_make_disks, builder_work, builder_shut_down, builder_hand_in,
};

static void builder_remove(Sandbox *builder) {
        Error error;
        builder->held = false;
        if (builder->machine)
                machine_halt(builder->machine, false);
        if (!builder->removed && sandbox_remove(builder, "sbxd", &error) < 0 && !builder->removed)
                log_error("cannot remove %s: %s", builder->name, error.message);
}

static int build_layer(ImageBuild *build, Error *error) {
        scoped_free char *summary = contents_summarise(json_object_get(build->order.layer, "contents"));
        build_say(build, "Building an image with %s.%s", summary, build->order.since_ms ? "" : " This happens once.");
        if (build->order.offline)
                build_say(build, "The sandbox is offline. Its builder, which sees none of your folders, reaches only "
                                 "the sources of packages, toolsets and agents.");

        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(steps); i++) {
                r = build_check(build, error);
                if (r == 0)
                        r = steps[i](build, error);
        }
        scoped(sandbox_unref) Sandbox *builder = ptr_move(&build->builder);
        if (builder)
                builder_remove(builder);
        if (r == 0)
                return 0;
        build_check(build, error); /* if that is the cause, it says more than what followed from it */
        return error_prefix(error, "cannot build the image with %s", summary);
}

int builder_run(ImageBuild *build, Error *error) {
        Host *host = build->daemon->host;
        int lock = take_turn(build, error);
        if (lock < 0)
                return lock;

        /* Another daemon may have built it meanwhile. */
        int r = off_loop(image_find_since(host, build->order.name, build->order.since_ms, &build->image, error));
        if (r == -ENOENT)
                r = build_layer(build, error);
        off_loop_void(image_draft_close(host, build->order.name, lock));
        return r;
}

void builders_sweep(Daemon *daemon) {
        image_drafts_sweep(daemon->host);
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->ephemeral && disks_usage(daemon->host, sandbox->id).is_draft)
                        sandbox_spawn(sandbox, builder_remove);
}
