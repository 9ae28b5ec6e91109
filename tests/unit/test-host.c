/* The XML and command lines that the host layer builds, and its handling of processes and logs. */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>

#include "daemon/host/bounded-log.h"
#include "daemon/host/domain.h"
#include "daemon/host/files.h"
#include "daemon/host/order.h"
#include "daemon/host/process.h"
#include "daemon/host/virtiofsd.h"
#include "proto/io.h"

#define WAIT_MS 30000

static void assert_xpath(const char *xml, const char *expression, const char *expected) {
        xmlDocPtr document = xmlReadMemory(xml, (int)strlen(xml), NULL, NULL, 0);
        assert_non_null(document);
        xmlXPathContextPtr context = xmlXPathNewContext(document);
        xmlXPathObjectPtr found = xmlXPathEval((const xmlChar *)expression, context);
        xmlChar *value = xmlXPathCastToString(found);
        assert_string_equal((const char *)value, expected);
        xmlFree(value);
        xmlXPathFreeObject(found);
        xmlXPathFreeContext(context);
        xmlFreeDoc(document);
}

static char *example_domain(bool kvm, bool vsock, const char *security_module) {
        return domain_xml(&(DomainSpec){
                .vm = &(Vm){ .id = "0123456789ab", .uid = 70000, .kvm = kvm, .vsock = vsock },
                .gid = 36,
                .cpus = 3,
                .memory_bytes = 2 * GIB,
                .kernel = "/i/<kernel> & 'é\"",
                .initrd = "/s/initrd",
                .root_disk = "/s/a\"b'<&.qcow2",
                .image_disk = "/i/root.ext4",
                .tap = "sbx0123456789ab",
                .console_socket = "/s/console",
                .channel_socket = "/s/channel",
                .security_module = security_module,
        });
}

static void a_domain_has_its_resources_its_uid_and_only_our_tap(void **state) {
        scoped_free char *xml = example_domain(false, false, NULL);
        assert_xpath(xml, "concat(/domain/name, ' ', //vcpu, ' ', //memory, //memory/@unit)",
                     "sbx-0123456789ab 3 2048MiB");
        assert_xpath(xml, "//seclabel[@model='dac'][@relabel='no']/label", "+70000:+36");
        assert_xpath(xml, "count(//seclabel)", "1");
        assert_xpath(xml, "concat(//memoryBacking/source/@type, //memoryBacking/access/@mode)", "memfdshared");
        assert_xpath(xml, "concat(//cell/@cpus, ' ', //cell/@memory, ' ', //cell/@memAccess)", "0-2 2048 shared");
        assert_xpath(xml, "count(//interface | //graphics | //filesystem)", "1");
        assert_xpath(xml, "//interface[driver/@queues > 1]/target[@managed='no']/@dev", "sbx0123456789ab");

        scoped_free char *under_libvirtd = example_domain(false, false, "apparmor");
        assert_xpath(under_libvirtd, "//seclabel[@type='none']/@model", "apparmor");
}

static void paths_survive_markup_characters(void **state) {
        scoped_free char *xml = example_domain(false, false, NULL);
        assert_xpath(xml, "//kernel", "/i/<kernel> & 'é\"");
        assert_xpath(xml, "//disk/source/@file", "/s/a\"b'<&.qcow2");
}

static void no_disk_is_left_to_probing(void **state) {
        scoped_free char *xml = example_domain(false, false, NULL), *home = domain_home_xml("/s/home.qcow2");
        assert_xpath(xml, "concat(//disk/driver/@type, ' ', //disk/backingStore/format/@type)", "qcow2 raw");
        assert_xpath(xml, "count(//disk/backingStore/backingStore[not(*)])", "1");
        assert_xpath(home, "concat(/disk/driver/@type, ' ', /disk/driver/@discard)", "qcow2 unmap");
        assert_xpath(home, "count(/disk/backingStore[not(*)])", "1");
}

static void mitigations_are_off_only_under_emulation(void **state) {
        scoped_free char *emulated = example_domain(false, false, NULL), *kvm = example_domain(true, false, NULL);
        const char *summary = "concat(/domain/@type, ' ', //cpu/@mode, ' ', contains(//cmdline, 'mitigations=off'))";
        assert_xpath(emulated, summary, "qemu maximum true");
        assert_xpath(kvm, summary, "kvm host-passthrough false");
}

static void a_domain_has_exactly_the_transport_that_its_guest_is_told(void **state) {
        scoped_free char *serial = example_domain(true, false, NULL), *vsock = example_domain(true, true, NULL);
        const char *summary =
                "concat(substring-after(//cmdline, 'sbx.transport='), ',', //channel/source/@path, ',', //vsock/cid/@address)";
        assert_xpath(serial, summary, "virtio-serial,/s/channel,");
        assert_xpath(vsock, summary, "vsock,,70000");
}

static void a_share_is_tagged_with_its_id_and_found_by_its_alias(void **state) {
        scoped_free char *xml = domain_share_xml("aaaabbbbcccc", "/s/fs.sock");
        scoped_free char *alias = domain_share_alias("aaaabbbbcccc");
        assert_xpath(xml, "concat(//target/@dir, ' ', //source/@socket)", "aaaabbbbcccc /s/fs.sock");
        assert_xpath(xml, "//alias/@name", alias);
}

static void a_device_gets_the_first_free_slot_of_a_bridge(void **state) {
        scoped_free char *device = domain_share_xml("aaaabbbbcccc", "/s/fs.sock"), *live = xstrdup("");
        for (unsigned taken = 0; taken < 62; taken++) {
                scoped_free char *xml = domain_place_on_bridge(live, device), *before = live;
                scoped_free char *place = xasprintf("0x%02x 0x%02x", 1 + taken / 31, 1 + taken % 31);
                assert_xpath(xml, "concat(/filesystem/address/@bus, ' ', /filesystem/address/@slot)", place);
                live = xasprintf("%s%s", before, xml);
        }
        assert_null(domain_place_on_bridge(live, device));
}

static void each_virtiofsd_gets_its_own_spelling(void **state) {
        VirtiofsdCommand rust, c;
        virtiofsd_command("/new", true, 3, 5000, &rust);
        virtiofsd_command("/old", false, 3, 5000, &c);
        assert_string_equal(rust.argv[0], "/new");
        assert_true(strv_contains(rust.argv, "--fd=3") && strv_contains(c.argv, "--rlimit-nofile=5000"));
        assert_true(strv_contains(rust.argv, "--sandbox=chroot") && !strv_contains(rust.argv, "-osandbox=chroot"));
        assert_true(strv_contains(c.argv, "-osandbox=chroot") && !strv_contains(c.argv, "--sandbox=chroot"));
}

static void a_flooded_log_stays_small_and_keeps_its_end(void **state) {
        scoped_fd source = memfd_create("source", 0);
        scoped_fd log = memfd_create("log", 0);
        for (int i = 0; i < 200000; i++)
                dprintf(source, "%d\n", i);
        lseek(source, 0, SEEK_SET);
        bounded_log_copy(source, log);

        assert_in_range(lseek(log, 0, SEEK_END), BOUNDED_LOG_BYTES / 2, BOUNDED_LOG_BYTES);
        scoped_free char *kept = fd_read_tail(log, BOUNDED_LOG_BYTES / 2);
        scoped_free char *written = fd_read_tail(source, BOUNDED_LOG_BYTES / 2);
        assert_string_equal(kept, written);
}

static void a_child_gets_only_its_own_descriptors_and_environment(void **state) {
        scoped_fd inheritable = fcntl(STDERR_FILENO, F_DUPFD, 9);
        scoped_fd output = memfd_create("output", 0);
        setenv("SECRET", "kept", true);
        ProcessSetup setup = {
                .argv = (const char *[]){ "sh", "-c", "echo \"[$SECRET]\"; exec ls -m /proc/self/fd", NULL },
                .fds = (int[]){ -1, output },
                .n_fds = 2,
        };
        scoped_fd child = process_spawn(&setup, NULL, NULL);
        assert_int_equal(process_reap(child), 0);
        scoped_free char *text = fd_read_tail(output, 100);
        assert_string_equal(text, "[]\n0, 1, 2, 3"); /* the last is the listing itself */
}

static void a_failed_or_slow_program_is_an_error_that_says_so(void **state) {
        Error error;
        assert_int_equal(process_run((const char *[]){ "true", NULL }, WAIT_MS, &error), 0);
        assert_int_equal(process_run((const char *[]){ "sh", "-c", "echo oh >&2; exit 3", NULL }, WAIT_MS, &error),
                         -EIO);
        assert_string_equal(error.message, "sh failed with status 3: oh");
        assert_int_equal(process_run((const char *[]){ "sleep", "600", NULL }, 10, &error), -ETIMEDOUT);
        assert_int_equal(process_run((const char *[]){ "no-such-program", NULL }, WAIT_MS, &error), -EIO);
        assert_string_equal(error.message, "no-such-program is not installed");
}

static void a_record_finds_its_process_and_no_other_with_that_pid(void **state) {
        char path[] = "/tmp/sbx-record-XXXXXX";
        close(mkstemp(path));
        pid_t pid;
        scoped_fd child = process_spawn(&(ProcessSetup){ .argv = (const char *[]){ "sleep", "60", NULL } }, &pid, NULL);
        scoped_free char *record = NULL;
        assert_int_equal(process_record_write(path, pid, NULL), 0);
        assert_int_equal(file_read(path, 256, &record, NULL, NULL), 0);
        scoped_fd found = process_record_open(path);
        assert_true(found >= 0);

        scoped_free char *predecessor = xasprintf("%d 1%s", pid, strrchr(record, ' '));
        file_replace(path, predecessor, strlen(predecessor), 0600, NULL);
        assert_int_equal(process_record_open(path), -ESRCH);

        file_replace(path, record, strlen(record), 0600, NULL);
        process_signal(found, SIGKILL);
        assert_true(process_wait(child, WAIT_MS));
        assert_int_equal(process_record_open(path), -ESRCH);
        assert_int_equal(process_reap(child), 128 + SIGKILL);
        unlink(path);
        assert_int_equal(process_record_open(path), -ESRCH);
}

static void an_abandoned_child_leaves_no_zombie(void **state) {
        pid_t pid;
        scoped_fd child = process_spawn(&(ProcessSetup){ .argv = (const char *[]){ "true", NULL } }, &pid, NULL);
        process_abandon(child);
        for (int waited = 0; kill(pid, 0) == 0 && waited < WAIT_MS; waited += 10)
                usleep(10000);
        assert_int_equal(kill(pid, 0), -1);
}

static void an_order_carries_an_owner_a_descriptor_or_an_error(void **state) {
        int ends[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
        Owner sent = { .uid = 4000000000U, .gid = 7, .n_groups = OWNER_GROUPS_MAX }, received;
        sent.groups[OWNER_GROUPS_MAX - 1] = 9;
        json_auto_t *order = owner_to_json(&sent);
        json_auto_t *message = NULL;
        scoped_fd passed = -1;
        assert_int_equal(order_send(ends[0], order, STDERR_FILENO, NULL), 0);
        assert_int_equal(order_receive(ends[1], WAIT_MS, &message, &passed, NULL), 0);
        assert_int_equal(fcntl(passed, F_GETFD), FD_CLOEXEC);
        assert_int_equal(owner_from_json(message, &received, NULL), 0);
        assert_memory_equal(&sent, &received, sizeof(sent));

        json_object_set_new(message, "uid", json_integer(UINT32_MAX));
        assert_int_equal(owner_from_json(message, &received, NULL), -EINVAL);

        Error error;
        order_send_error(ends[0], &(Error){ .code = ELOOP, .message = "what", .hint = "how" });
        assert_int_equal(order_receive(ends[1], WAIT_MS, &message, NULL, &error), -ELOOP);
        assert_string_equal(error.hint, "how");
        assert_int_equal(order_receive(ends[1], 1, &message, NULL, &error), -ETIMEDOUT);
        close(ends[0]);
        assert_int_equal(order_receive(ends[1], WAIT_MS, &message, NULL, &error), -EIO);
        close(ends[1]);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_domain_has_its_resources_its_uid_and_only_our_tap),
                cmocka_unit_test(paths_survive_markup_characters),
                cmocka_unit_test(no_disk_is_left_to_probing),
                cmocka_unit_test(mitigations_are_off_only_under_emulation),
                cmocka_unit_test(a_domain_has_exactly_the_transport_that_its_guest_is_told),
                cmocka_unit_test(a_share_is_tagged_with_its_id_and_found_by_its_alias),
                cmocka_unit_test(a_device_gets_the_first_free_slot_of_a_bridge),
                cmocka_unit_test(each_virtiofsd_gets_its_own_spelling),
                cmocka_unit_test(a_flooded_log_stays_small_and_keeps_its_end),
                cmocka_unit_test(a_child_gets_only_its_own_descriptors_and_environment),
                cmocka_unit_test(a_failed_or_slow_program_is_an_error_that_says_so),
                cmocka_unit_test(a_record_finds_its_process_and_no_other_with_that_pid),
                cmocka_unit_test(an_abandoned_child_leaves_no_zombie),
                cmocka_unit_test(an_order_carries_an_owner_a_descriptor_or_an_error),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
