#include "daemon/host/domain.h"

#include <libxml/parser.h>
#include <libxml/xmlwriter.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "proto/guest.h"
#include "proto/limits.h"

/* Slots cannot be added to a running VM. A revoked share keeps its slot until the guest lets go, hence the margin. */
#define BRIDGES 2
#define SLOTS_PER_BUS 31
#define FIXED_DEVICES (8 + BRIDGES)
_Static_assert((BRIDGES + 1) * SLOTS_PER_BUS - FIXED_DEVICES >= LIMIT_GRANTS + 16, "too few slots for shares");

/* rcu_expedited: mounts, namespaces and hot-plugging each wait for grace periods, which otherwise take several ticks.
 * nowatchdog: it would wake each idle processor every 4 s, to report stalls that are mostly the host's. */
#define KERNEL_OPTIONS \
        "console=ttyS0 quiet panic=-1 cryptomgr.notests no_timer_check tsc=reliable rcupdate.rcu_expedited=1 nowatchdog"
/* lpj: or each further processor spends 0.1 s on timing its delay loop, which no emulated device depends on. */
#define EMULATION_OPTIONS " mitigations=off lpj=10000000"

#define QEMU_NAMESPACE "http://libvirt.org/schemas/domain/qemu/1.0"

typedef struct Xml {
        xmlBufferPtr buffer;
        xmlTextWriterPtr writer;
} Xml;

static Xml xml_new(void) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, xmlInitParser);
        Xml xml = { .buffer = must(xmlBufferCreate()) };
        xml.writer = must(xmlNewTextWriterMemory(xml.buffer, 0));
        return xml;
}

static char *xml_finish(Xml *xml) {
        xmlFreeTextWriter(xml->writer);
        char *text = xstrdup((const char *)xmlBufferContent(xml->buffer));
        xmlBufferFree(xml->buffer);
        return text;
}

/* Writing to memory fails only for want of memory. */
static void check(int result) {
        if (result < 0)
                abort();
}

/* `words` is the element's name, then the name and value of each attribute. */
static void xml_open_words(Xml *xml, const char *const *words) {
        check(xmlTextWriterStartElement(xml->writer, (const xmlChar *)words[0]));
        for (words++; *words; words += 2)
                check(xmlTextWriterWriteAttribute(xml->writer, (const xmlChar *)words[0], (const xmlChar *)words[1]));
}

static void xml_close(Xml *xml) {
        check(xmlTextWriterEndElement(xml->writer));
}

static void xml_leaf_words(Xml *xml, const char *text, const char *const *words) {
        xml_open_words(xml, words);
        if (text)
                check(xmlTextWriterWriteString(xml->writer, (const xmlChar *)text));
        xml_close(xml);
}

#define xml_open(xml, ...) xml_open_words(xml, (const char *const[]){ __VA_ARGS__, NULL })
#define xml_text(xml, text, ...) xml_leaf_words(xml, text, (const char *const[]){ __VA_ARGS__, NULL })
#define xml_empty(xml, ...) xml_text(xml, NULL, __VA_ARGS__)

char *domain_name(const Vm *vm) {
        return xasprintf("sbx-%s", vm->id);
}

unsigned domain_vsock_address(const Vm *vm) {
        return vm->uid;
}

static void write_memory(Xml *xml, uint64_t bytes) {
        scoped_free char *size = xasprintf("%llu", (unsigned long long)(bytes / MIB));
        xml_text(xml, size, "memory", "unit", "MiB");
        /* File servers read and write the guest's memory directly. */
        xml_open(xml, "memoryBacking");
        xml_empty(xml, "source", "type", "memfd");
        xml_empty(xml, "access", "mode", "shared");
        xml_close(xml);
}

/* A libvirt that has restarted believes that memory is shared only if a node says so, and would refuse new shares. */
static void write_memory_node(Xml *xml, const DomainSpec *spec) {
        scoped_free char *cpus = xasprintf("0-%u", spec->cpus - 1);
        scoped_free char *size = xasprintf("%llu", (unsigned long long)(spec->memory_bytes / MIB));
        xml_open(xml, "numa");
        xml_empty(xml, "cell", "id", "0", "cpus", cpus, "memory", size, "unit", "MiB", "memAccess", "shared");
        xml_close(xml);
}

static void write_processor(Xml *xml, const DomainSpec *spec) {
        scoped_free char *cpus = xasprintf("%u", spec->cpus);
        xml_text(xml, cpus, "vcpu");
        xml_open(xml, "cpu", "mode", spec->vm->kvm ? "host-passthrough" : "maximum");
        if (spec->vm->kvm) {
                /* Nesting would open much more of the host's kernel to the guest. */
                xml_empty(xml, "feature", "policy", "disable", "name", "vmx");
                xml_empty(xml, "feature", "policy", "disable", "name", "svm");
        } else {
                /* With these a guest copies by `rep movsb`, which QEMU emulates one byte at a time. */
                xml_empty(xml, "feature", "policy", "disable", "name", "erms");
                xml_empty(xml, "feature", "policy", "disable", "name", "fsrm");
        }
        write_memory_node(xml, spec);
        xml_close(xml);

        xml_open(xml, "features");
        xml_empty(xml, "acpi");
        xml_empty(xml, "apic");
        xml_close(xml);
}

static void write_boot(Xml *xml, const DomainSpec *spec) {
        scoped_free char *command_line = xasprintf(KERNEL_OPTIONS "%s %s%s", spec->vm->kvm ? "" : EMULATION_OPTIONS,
                                                   GUEST_TRANSPORT_OPTION, spec->vm->vsock ? "vsock" : "virtio-serial");
        xml_open(xml, "os");
        xml_text(xml, "hvm", "type", "arch", "x86_64", "machine", "pc");
        xml_text(xml, spec->kernel, "kernel");
        xml_text(xml, spec->initrd, "initrd");
        xml_text(xml, command_line, "cmdline");
        xml_close(xml);

        /* A guest that boots again would have lost its identity and its sessions, so it ends instead. */
        xml_text(xml, "destroy", "on_poweroff");
        xml_text(xml, "destroy", "on_reboot");
        xml_text(xml, "destroy", "on_crash");
        xml_open(xml, "pm");
        xml_empty(xml, "suspend-to-mem", "enabled", "no");
        xml_empty(xml, "suspend-to-disk", "enabled", "no");
        xml_close(xml);
}

/* Every format is stated and the chain is ended, so that nothing is taken from a header that a VM could write. */
static void write_disk(Xml *xml, const char *path, const char *format, const char *backing, const char *target,
                       const char *serial) {
        xml_open(xml, "disk", "type", "file", "device", "disk");
        /* By default a full host disk would pause the VM without a word. */
        xml_empty(xml, "driver", "name", "qemu", "type", format, "discard", "unmap", "error_policy", "report");
        xml_empty(xml, "source", "file", path);
        if (backing) {
                xml_open(xml, "backingStore", "type", "file");
                xml_empty(xml, "format", "type", "raw");
                xml_empty(xml, "source", "file", backing);
        }
        xml_empty(xml, "backingStore");
        if (backing)
                xml_close(xml);
        xml_empty(xml, "target", "dev", target, "bus", "virtio");
        xml_text(xml, serial, "serial");
        xml_close(xml);
}

static void write_transport(Xml *xml, const DomainSpec *spec) {
        if (spec->vm->vsock) {
                scoped_free char *address = xasprintf("%u", domain_vsock_address(spec->vm));
                xml_open(xml, "vsock", "model", "virtio");
                xml_empty(xml, "cid", "auto", "no", "address", address);
        } else {
                xml_open(xml, "channel", "type", "unix");
                xml_empty(xml, "source", "mode", "bind", "path", spec->channel_socket);
                xml_empty(xml, "target", "type", "virtio", "name", GUEST_SERIAL_PORT_NAME);
        }
        xml_close(xml);
}

static void write_network_card(Xml *xml, const DomainSpec *spec) {
        scoped_free char *mtu = xasprintf("%d", GUEST_MTU);
        xml_open(xml, "interface", "type", "ethernet");
        xml_empty(xml, "mac", "address", GUEST_MAC);
        xml_empty(xml, "target", "dev", spec->tap, "managed", "no");
        xml_empty(xml, "model", "type", "virtio");
        /* Not vhost, which would have the host's kernel read the guest's rings. sbx-net needs more than one queue. */
        xml_empty(xml, "driver", "name", "qemu", "queues", "2");
        xml_empty(xml, "mtu", "size", mtu);
        xml_empty(xml, "rom", "enabled", "no");
        xml_close(xml);
}

static void write_devices(Xml *xml, const DomainSpec *spec) {
        xml_open(xml, "devices");
        xml_empty(xml, "controller", "type", "usb", "model", "none");
        xml_empty(xml, "controller", "type", "pci", "index", "0", "model", "pci-root");
        for (int i = 1; i <= BRIDGES; i++) {
                scoped_free char *index = xasprintf("%d", i);
                xml_empty(xml, "controller", "type", "pci", "index", index, "model", "pci-bridge");
        }
        write_disk(xml, spec->root_disk, spec->image_disk ? "qcow2" : "raw", spec->image_disk, DOMAIN_TARGET_ROOT,
                   GUEST_DISK_ROOT);
        if (spec->home_disk)
                write_disk(xml, spec->home_disk, "qcow2", NULL, DOMAIN_TARGET_HOME, GUEST_DISK_HOME);
        write_transport(xml, spec);
        write_network_card(xml, spec);

        xml_open(xml, "serial", "type", "unix");
        xml_empty(xml, "source", "mode", "bind", "path", spec->console_socket);
        xml_close(xml);
        xml_open(xml, "rng", "model", "virtio");
        xml_text(xml, "/dev/urandom", "backend", "model", "random");
        xml_close(xml);
        xml_empty(xml, "memballoon", "model", "virtio", "freePageReporting", "on");
        xml_close(xml);
}

static void write_labels(Xml *xml, const DomainSpec *spec) {
        /* Relabelling would hand the shared image to this VM, and never give it back. */
        scoped_free char *label = xasprintf("+%u:+%u", spec->vm->uid, spec->gid);
        xml_open(xml, "seclabel", "type", "static", "model", "dac", "relabel", "no");
        xml_text(xml, label, "label");
        xml_close(xml);
        /* The policies that libvirt makes know nothing of file servers that it did not start. */
        if (spec->security_module)
                xml_empty(xml, "seclabel", "type", "none", "model", spec->security_module);
}

/* With this capability, libvirt reads some 400 properties of the processor before the guest may run, one round trip to
 * QEMU for each. Without it, it asks for the same bits as CPUID words, all at once. */
static void write_shortcut(Xml *xml) {
        xml_open(xml, "qemu:capabilities");
        xml_empty(xml, "qemu:del", "capability", "cpu-unavailable-features");
        xml_close(xml);
}

char *domain_xml(const DomainSpec *spec) {
        scoped_free char *name = domain_name(spec->vm);
        Xml xml = xml_new();
        xml_open(&xml, "domain", "type", spec->vm->kvm ? "kvm" : "qemu", "xmlns:qemu", QEMU_NAMESPACE);
        xml_text(&xml, name, "name");
        write_memory(&xml, spec->memory_bytes);
        write_processor(&xml, spec);
        write_boot(&xml, spec);
        write_devices(&xml, spec);
        write_labels(&xml, spec);
        write_shortcut(&xml);
        xml_close(&xml);
        return xml_finish(&xml);
}

char *domain_root_xml(const char *path, const char *image_disk) {
        Xml xml = xml_new();
        write_disk(&xml, path, "qcow2", image_disk, DOMAIN_TARGET_ROOT, GUEST_DISK_ROOT);
        return xml_finish(&xml);
}

char *domain_home_xml(const char *path) {
        Xml xml = xml_new();
        write_disk(&xml, path, "qcow2", NULL, DOMAIN_TARGET_HOME, GUEST_DISK_HOME);
        return xml_finish(&xml);
}

char *domain_share_alias(const char *id) {
        return xasprintf("ua-%s", id); /* libvirt keeps only aliases with this prefix */
}

char *domain_share_xml(const char *id, const char *socket_path) {
        scoped_free char *alias = domain_share_alias(id);
        Xml xml = xml_new();
        xml_open(&xml, "filesystem", "type", "mount");
        xml_empty(&xml, "driver", "type", "virtiofs", "queue", "1024");
        xml_empty(&xml, "source", "socket", socket_path);
        xml_empty(&xml, "target", "dir", id);
        xml_empty(&xml, "alias", "name", alias);
        xml_close(&xml);
        return xml_finish(&xml);
}

/* libvirt would fill the root bus first. For each new device there, a guest sets up every bridge again, once for each
 * occupied slot, and QEMU rebuilds the memory map every time. That takes several times as long as the rest. */
char *domain_place_on_bridge(const char *live_domain, const char *device) {
        const char *end = strrchr(device, '<');
        for (int bus = 1; end && bus <= BRIDGES; bus++)
                for (int slot = 1; slot <= SLOTS_PER_BUS; slot++) {
                        scoped_free char *place = xasprintf("bus='0x%02x' slot='0x%02x'", bus, slot);
                        if (!strstr(live_domain, place))
                                return xasprintf("%.*s<address type='pci' %s/>%s", (int)(end - device), device, place,
                                                 end);
                }
        return NULL;
}
