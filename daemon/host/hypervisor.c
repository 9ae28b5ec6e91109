/* libvirt waits for a stuck QEMU for ever, so each call runs on a thread of its own, which its caller can leave behind.
 * That thread ends when the QEMU is killed. */
#include "daemon/host/hypervisor.h"

#include <libvirt/libvirt-qemu.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/host/connection.h"
#include "daemon/host/domain.h"
#include "daemon/host/files.h"
#include "daemon/host/process.h"

#define PROBE_TIMEOUT_S 180 /* for calls in which libvirt may probe QEMU */
#define CALL_TIMEOUT_S 60
#define RELEASE_TIMEOUT_MS 10000 /* for a guest to let go of a device */
#define RELEASE_PAUSE_US 10000

typedef struct Call Call;
/* Returns a negative number if libvirt has set an error. `domain` is NULL in a call that is about no VM. */
typedef int Operation(Call *call, virConnectPtr connection, virDomainPtr domain);

typedef struct Request {
        Operation *operation;
        const char *failure; /* static */
        const Vm *vm;
        const char *text;
        uint64_t bytes;
        bool may_be_gone;
        unsigned timeout_s;
} Request;

/* Owns all that it points to, since it may outlive the caller. */
struct Call {
        Operation *operation;
        const char *failure;
        char *uri, *root, *domain, *text, *answer;
        uint64_t bytes;
        bool may_be_gone;
        int result;
        Error error;
        sem_t done;
        atomic_int references;
};

static void call_free(Call *call) {
        sem_destroy(&call->done);
        free(call->uri);
        free(call->root);
        free(call->domain);
        free(call->text);
        free(call->answer);
        free(call);
}

static void call_unref(Call *call) {
        if (atomic_fetch_sub(&call->references, 1) == 1)
                call_free(call);
}
DEFINE_SCOPED(Call, call_unref);

static int call_perform(Call *call) {
        virConnectPtr connection;
        int r = connection_get(call->uri, call->root, &connection, &call->error);
        if (r < 0)
                return r;

        virDomainPtr domain = call->domain ? virDomainLookupByName(connection, call->domain) : NULL;
        if ((call->domain && !domain) || call->operation(call, connection, domain) < 0) {
                int code = virGetLastErrorCode();
                bool gone = code == VIR_ERR_NO_DOMAIN || code == VIR_ERR_DEVICE_MISSING ||
                            code == VIR_ERR_OPERATION_INVALID; /* the domain has just stopped */
                r = gone && call->may_be_gone ? 0 : connection_error(&call->error, call->failure);
        }
        if (domain)
                virDomainFree(domain);
        virConnectClose(connection);
        return r;
}

static void *call_thread(void *argument) {
        scoped(call_unref) Call *call = argument;
        call->result = call_perform(call);
        sem_post(&call->done);
        return NULL;
}

static char *driver_root(Host *host) {
        return xasprintf("%s/libvirt", host_settings(host)->state_dir);
}

/* Returns NULL if there is no thread for it. */
static Call *call_start(Host *host, const Request *request) {
        const HostSettings *settings = host_settings(host);
        Call *call = xnew(Call);
        *call = (Call){
                .operation = request->operation,
                .failure = request->failure,
                .uri = xstrdup(settings->libvirt_uri),
                .root = driver_root(host),
                .domain = request->vm ? domain_name(request->vm) : NULL,
                .text = xstrdup(request->text),
                .bytes = request->bytes,
                .may_be_gone = request->may_be_gone,
                .references = 2,
        };
        sem_init(&call->done, 0, 0);
        if (thread_start_detached(call_thread, call) == 0)
                return call;
        call_free(call);
        return NULL;
}

static int ask(Host *host, const Request *request, char **answer, Error *error) {
        scoped(call_unref) Call *call = call_start(host, request);
        if (!call)
                return error_system(error, EAGAIN, "%s", request->failure);

        unsigned timeout_s = request->timeout_s ? request->timeout_s : CALL_TIMEOUT_S;
        struct timespec deadline;
        clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += timeout_s;
        while (sem_clockwait(&call->done, CLOCK_MONOTONIC, &deadline) < 0)
                if (errno != EINTR)
                        return error_set(error, ETIMEDOUT, "Restart the sandbox.",
                                         "%s: libvirt did not answer within %u s", request->failure, timeout_s);
        if (call->result < 0)
                return error_copy(error, &call->error);
        if (answer)
                *answer = ptr_move(&call->answer);
        return 0;
}

static int describe(Call *call, virConnectPtr connection, virDomainPtr domain) {
        unsigned long libvirt, qemu;
        if (virConnectGetLibVersion(connection, &libvirt) < 0 || virConnectGetVersion(connection, &qemu) < 0)
                return -1;
        call->answer = xasprintf("libvirt %lu.%lu.%lu, QEMU %lu.%lu.%lu, %s", libvirt / 1000000, libvirt / 1000 % 1000,
                                 libvirt % 1000, qemu / 1000000, qemu / 1000 % 1000, qemu % 1000,
                                 call->uri ? call->uri : "embedded driver");
        return 0;
}

int hypervisor_describe(Host *host, char **description, Error *error) {
        Request request = { describe, "libvirt cannot use QEMU", .timeout_s = PROBE_TIMEOUT_S };
        return ask(host, &request, description, error);
}

static int do_nothing(Call *call, virConnectPtr connection, virDomainPtr domain) {
        return 0;
}

void hypervisor_take_over(Host *host, bool has_vms) {
        scoped_free char *root = driver_root(host);
        connection_end_probes(root);

        /* A QEMU whose guest has crashed only stops, and stays until libvirt ends it. */
        Call *call = has_vms ? call_start(host, &(Request){ do_nothing, "cannot open libvirt" }) : NULL;
        if (call)
                call_unref(call);
}

static int read_security_model(Call *call, virConnectPtr connection, virDomainPtr domain) {
        virSecurityModel model = { 0 };
        if (virNodeGetSecurityModel(connection, &model) < 0)
                return -1;
        call->answer = xstrdup(model.model);
        return 0;
}

int hypervisor_security_module(Host *host, const char **module, Error *error) {
        scoped_free char *model = NULL;
        if (host_settings(host)->libvirt_uri) {
                int r = ask(host, &(Request){ read_security_model, "libvirt cannot use QEMU" }, &model, error);
                if (r < 0)
                        return r;
        }
        *module = streq(model, "apparmor") ? "apparmor" : streq(model, "selinux") ? "selinux" : NULL;
        return 0;
}

char *hypervisor_log_path(Host *host, const Vm *vm) {
        scoped_free char *name = domain_name(vm);
        return xasprintf("%s/libvirt/log/qemu/%s.log", host_settings(host)->state_dir, name);
}

static int create(Call *call, virConnectPtr connection, virDomainPtr unused) {
        virDomainPtr domain = virDomainCreateXML(connection, call->text, VIR_DOMAIN_START_PAUSED);
        return domain ? virDomainFree(domain) : -1;
}

int hypervisor_create(Host *host, const char *xml, Error *error) {
        Request request = { create, "cannot start the VM", .text = xml, .timeout_s = PROBE_TIMEOUT_S };
        return ask(host, &request, NULL, error);
}

static int resume(Call *call, virConnectPtr connection, virDomainPtr domain) {
        return virDomainResume(domain);
}

int hypervisor_resume(Host *host, const Vm *vm, Error *error) {
        return ask(host, &(Request){ resume, "cannot start the VM", vm }, NULL, error);
}

static int suspend(Call *call, virConnectPtr connection, virDomainPtr domain) {
        return virDomainSuspend(domain);
}

int hypervisor_suspend(Host *host, const Vm *vm, Error *error) {
        return ask(host, &(Request){ suspend, "cannot pause the VM", vm }, NULL, error);
}

/* libvirt refuses to resume a domain that runs. Its state is asked second, since a pause may still be under way. */
static int resume_if_paused(Call *call, virConnectPtr connection, virDomainPtr domain) {
        if (virDomainResume(domain) == 0)
                return 0;
        int state;
        if (virGetLastErrorCode() != VIR_ERR_OPERATION_INVALID || virDomainGetState(domain, &state, NULL, 0) < 0)
                return -1;
        return state == VIR_DOMAIN_RUNNING ? 0 : virDomainResume(domain);
}

int hypervisor_continue(Host *host, const Vm *vm, Error *error) {
        return ask(host, &(Request){ resume_if_paused, "cannot resume the VM", vm }, NULL, error);
}

static int destroy(Call *call, virConnectPtr connection, virDomainPtr domain) {
        return virDomainDestroy(domain);
}

void hypervisor_forget(Host *host, const Vm *vm) {
        static const char *const folders[] = { "lib/qemu", "lib/qemu/ram", "lib/qemu/channel/target", "run/qemu",
                                               "run/qemu/channel" };
        scoped_free char *root = driver_root(host), *name = domain_name(vm), *pattern = xasprintf("*%s*", name);
        for (size_t i = 0; i < N_ELEMENTS(folders); i++) {
                scoped_free char *folder = xasprintf("%s/%s", root, folders[i]);
                files_remove_matching(folder, pattern);
        }
}

int hypervisor_destroy(Host *host, const Vm *vm, Error *error) {
        int r = ask(host, &(Request){ destroy, "cannot remove the VM", vm, .may_be_gone = true }, NULL, error);

        /* The embedded driver would keep one for every VM there ever was. */
        scoped_free char *log = hypervisor_log_path(host, vm);
        unlink(log);
        if (r == 0)
                hypervisor_forget(host, vm);
        return r;
}

static int attach(Call *call, virConnectPtr connection, virDomainPtr domain) {
        scoped_free char *live = virDomainGetXMLDesc(domain, 0);
        scoped_free char *placed = live ? domain_place_on_bridge(live, call->text) : NULL;
        int r = placed ? virDomainAttachDeviceFlags(domain, placed, VIR_DOMAIN_AFFECT_LIVE) : -1;
        /* That error comes before QEMU is asked, if another device has taken the slot meanwhile. */
        if (!placed || (r < 0 && virGetLastErrorCode() == VIR_ERR_XML_ERROR))
                r = virDomainAttachDeviceFlags(domain, call->text, VIR_DOMAIN_AFFECT_LIVE);
        return r;
}

int hypervisor_attach(Host *host, const Vm *vm, const char *xml, Error *error) {
        return ask(host, &(Request){ attach, "cannot add a device to the VM", vm, xml }, NULL, error);
}

/* Returns 1 if QEMU answers that the thing is busy, 0 for any other answer, and -1 if libvirt has set an error. */
static int monitor_remove(virDomainPtr domain, const char *command, const char *id) {
        scoped_free char *text = xasprintf("{\"execute\": \"%s\", \"arguments\": {\"id\": \"%s\"}}", command, id);
        scoped_free char *answer = NULL;
        return virDomainQemuMonitorCommand(domain, text, &answer, 0) < 0 ? -1 : strstr(answer, "is busy") != NULL;
}

/* A libvirt that was killed in the middle of an attach has no note of a device that QEMU has. It would try that
 * device's slot for every later one, and fail. The device's socket stays busy until the guest has let go. */
static void detach_unknown(virDomainPtr domain, const char *alias) {
        scoped_free char *socket_id = xasprintf("chr-vu-%s", alias);
        uint64_t deadline = now_monotonic_ms() + RELEASE_TIMEOUT_MS;
        monitor_remove(domain, "device_del", alias);
        while (monitor_remove(domain, "chardev-remove", socket_id) > 0 && now_monotonic_ms() < deadline)
                usleep(RELEASE_PAUSE_US);
}

/* libvirt has no error code of its own for an unknown alias. Returns 1, 0, or -1 if libvirt has set an error. */
static int has_device(virDomainPtr domain, const char *alias) {
        scoped_free char *xml = virDomainGetXMLDesc(domain, 0);
        scoped_free char *element = xasprintf("<alias name='%s'/>", alias);
        return xml ? strstr(xml, element) != NULL : -1;
}

/* Not virDomainDetachDeviceAlias(): libvirt 9 then uses freed memory if QEMU has just lost the device, which a guest
 * can bring about by ejecting it. libvirt clears up all the same, when QEMU says that the device is gone. */
static int detach(Call *call, virConnectPtr connection, virDomainPtr domain) {
        int r = has_device(domain, call->text);
        if (r == 0)
                detach_unknown(domain, call->text);
        return r > 0 ? monitor_remove(domain, "device_del", call->text) : r;
}

static int release(Call *call, virConnectPtr connection, virDomainPtr domain) {
        detach(call, connection, domain);
        uint64_t deadline = now_monotonic_ms() + RELEASE_TIMEOUT_MS;
        int r;
        while ((r = has_device(domain, call->text)) > 0 && now_monotonic_ms() < deadline)
                usleep(RELEASE_PAUSE_US);
        call->answer = r > 0 ? xstrdup("held") : NULL;
        return MIN(r, 0);
}

int hypervisor_release(Host *host, const Vm *vm, const char *alias, Error *error) {
        Request request = { release, "cannot take a device from the VM", vm, alias, .may_be_gone = true };
        scoped_free char *held = NULL;
        int r = ask(host, &request, &held, error);
        return held ? error_set(error, EBUSY, "Restart the sandbox.", "the guest does not let go of a device") : r;
}

int hypervisor_detach(Host *host, const Vm *vm, const char *alias, Error *error) {
        Request request = { detach, "cannot take a device from the VM", vm, alias, .may_be_gone = true };
        return ask(host, &request, NULL, error);
}

static int grow_disk(Call *call, virConnectPtr connection, virDomainPtr domain) {
        virDomainBlockInfo disk;
        if (virDomainGetBlockInfo(domain, call->text, &disk, 0) < 0)
                return -1;
        if (disk.capacity >= call->bytes)
                return 0;
        return virDomainBlockResize(domain, call->text, call->bytes, VIR_DOMAIN_BLOCK_RESIZE_BYTES);
}

int hypervisor_grow_disk(Host *host, const Vm *vm, const char *target, uint64_t bytes, Error *error) {
        return ask(host, &(Request){ grow_disk, "cannot grow a disk", vm, target, bytes }, NULL, error);
}
