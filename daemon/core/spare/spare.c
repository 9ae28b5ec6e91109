/* When there is a spare, and who gets it. Only a start that has succeeded orders one, so a spare that fails or dies is
 * not tried again and again. A spare belongs to its task until it is ready, and then to the daemon or its claimer. */
#include "daemon/core/machine.h"
#include "daemon/core/spare/private.h"
#include "proto/log.h"

/* The start that ordered it is followed by a command, which should have the host's processors first. */
#define REFILL_DELAY_MS 1000

static unsigned booting;

bool spare_is_wanted(const Daemon *daemon) {
        return daemon->config->spare && !daemon->spare_is_barred;
}

static void spare_free(Spare *spare) {
        process_watch_clear(&spare->qemu_watch);
        event_clear(&spare->idle_timer);
        free(spare);
}

static void spare_remove(Spare *spare) {
        if (spare->vm.id[0])
                vm_discard(spare->daemon->host, &spare->vm);
        spare_free(spare);
}

static void drop(Spare *spare) {
        if (spare->daemon->spare == spare)
                spare->daemon->spare = NULL;
        spare->dropped = true;
        spare_interrupt(spare);
        if (spare->ready && !spare->claimer)
                spare_remove(spare);
}

void spare_drop(Daemon *daemon) {
        if (daemon->spare)
                drop(daemon->spare);
}

void spare_drop_image(Daemon *daemon, const char *name) {
        if (daemon->spare && streq(daemon->spare->kind.image.name, name))
                drop(daemon->spare);
}

void spare_on_qemu_ended(evutil_socket_t fd, short what, void *userdata) {
        Spare *spare = userdata;
        spare->ended = true;
        spare_interrupt(spare);
        if (spare->ready) {
                log_warning("the spare VM has ended");
                drop(spare);
        }
}

static void on_idle(evutil_socket_t fd, short what, void *spare) {
        drop(spare);
}

void spare_review(Daemon *daemon) {
        Spare *spare = daemon->spare;
        if (!spare_is_wanted(daemon)) {
                spare_drop(daemon);
        } else if (spare && spare->ready) {
                uint64_t idle_ms = now_monotonic_ms() - spare->idle_since_ms;
                uint64_t timeout_ms = daemon->config->spare_timeout_ms;
                timer_arm(spare->idle_timer, timeout_ms - MIN(idle_ms, timeout_ms));
        }
}

static void order(Daemon *daemon, const SpareKind *kind, bool is_retry);

/* On a very busy host, an emulated kernel with several processors now and then crashes as it boots. */
static void boot_failed(Spare *spare, const Error *why) {
        Daemon *daemon = spare->daemon;
        scoped_free char *untrusted = spare->qemu_watch ? off_loop(vm_console_tail(daemon->host, &spare->vm)) : NULL;
        log_warning("the spare VM did not come up: %s", why->message);
        if (untrusted && untrusted[0])
                log_warning("its console ends with: %s", untrusted);

        bool again = daemon->spare == spare && spare->ended && !spare->vm.kvm && !spare->is_retry;
        drop(spare);
        if (again)
                order(daemon, &spare->kind, true);
}

static void boot_run(void *argument) {
        Spare *spare = argument;
        Daemon *daemon = spare->daemon;
        for (uint64_t until = deadline_in(REFILL_DELAY_MS); !spare->dropped && task_wait(&spare->changed, until);)
                continue;

        Error error;
        spare->begun = true;
        if (spare_boot(spare, &error) < 0 && !spare->dropped)
                boot_failed(spare, &error);
        spare->ready = true;
        spare->idle_since_ms = now_monotonic_ms();
        if (spare->claimer)
                condition_wake(&spare->claimer->changed);
        else if (spare->dropped)
                spare_remove(spare);
        else
                spare_review(daemon);
        booting--;
}

static void order(Daemon *daemon, const SpareKind *kind, bool is_retry) {
        Spare *spare = daemon->spare = xnew(Spare);
        *spare = (Spare){ .daemon = daemon, .kind = *kind, .is_retry = is_retry };
        spare->idle_timer = must(evtimer_new(daemon->base, on_idle, spare));
        booting++;
        task_start(boot_run, spare);
}

bool spare_is_leaving(void) {
        return booting > 0;
}

/* A name comes back when an image is removed and built again. */
static bool suits(const SpareKind *kind, const Image *image, const Resources *resources) {
        return streq(kind->image.name, image->name) && kind->image.built_ms == image->built_ms &&
               kind->resources.cpus == resources->cpus && kind->resources.memory == resources->memory;
}

void spare_refill(Daemon *daemon, const SpareKind *kind) {
        if (!spare_is_wanted(daemon) || (daemon->spare && suits(&daemon->spare->kind, &kind->image, &kind->resources)))
                return;
        spare_drop(daemon);
        order(daemon, kind, false);
}

static bool wake(Spare *spare, const char *initrd) {
        Error error;
        if (spare->dropped || spare->initrd_stamp != off_loop(image_initrd_stamp(initrd)))
                return false;
        if (spare->paused && off_loop(vm_continue(spare->daemon->host, &spare->vm, &error)) < 0) {
                log_warning("the spare VM is of no use: %s", error.message);
                return false;
        }
        return !spare->dropped;
}

bool spare_take(Sandbox *sandbox, const Image *image, const char *initrd, Vm *vm, uint64_t *disk_bytes) {
        Spare *spare = sandbox->daemon->spare;
        if (!spare)
                return false;
        if (!spare->begun || !suits(&spare->kind, image, &sandbox->resources)) {
                drop(spare);
                return false;
        }

        sandbox->daemon->spare = NULL;
        evtimer_del(spare->idle_timer);
        spare->claimer = sandbox;
        while (!spare->ready && !sandbox->stoppers)
                task_wait(&sandbox->changed, 0);
        if (sandbox->stoppers || !wake(spare, initrd)) {
                spare->claimer = NULL;
                drop(spare);
                return false;
        }
        *vm = spare->vm;
        *disk_bytes = spare->is_bare ? 0 : spare->kind.resources.disk;
        spare_free(spare);
        return true;
}

json_t *spare_describe(const Daemon *daemon) {
        return daemon->spare ? json_pack("{ss}", "state", daemon->spare->ready ? "ready" : "booting") : json_null();
}
