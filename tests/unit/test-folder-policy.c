#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "daemon/core/folder-policy.h"

static const FolderPolicy policy = { "/data/people/me", (const char *const[]){ "/var/lib/sbx", NULL } };

static void expect_all(int verdict, const char *const *paths) {
        for (; *paths; paths++)
                if (folder_policy_check(&policy, *paths, NULL) != verdict)
                        fail_msg("%s: expected %d", *paths, verdict);
}

#define expect_verdict(verdict, ...) expect_all(verdict, (const char *const[]){ __VA_ARGS__, NULL })

static void ordinary_folders_are_allowed(void **state) {
        expect_verdict(0, "/data/people/me/project", "/data/people/me/project/.config", "/data/people/me/.sshots",
                       "/data/people/me/.cargo/registry", "/home/other/project", "/root/project", "/tmp/x", "/runner",
                       "/usr/share/doc", "/var/lib/sbx2", "/srv");
}

static void system_folders_and_our_own_are_never_shared(void **state) {
        expect_verdict(-EACCES, "/", "/proc", "/proc/1", "/sys/class", "/dev/shm", "/run/user/1000", "/etc", "/usr/bin",
                       "/home", "/var/lib/sbx", "/var/lib/sbx/disks", "/var/lib");
}

static void homes_and_places_for_keys_need_force(void **state) {
        expect_verdict(-EPERM, "/data/people/me", "/data/people", "/data", "/home/other", "/root",
                       "/data/people/me/.ssh", "/data/people/me/.config/gh", "/data/people/me/.local",
                       "/data/people/me/.cargo", "/home/other/.kube", "/srv/backup/.gnupg/private");
}

static void personal_files_need_force(void **state) {
        static const char *const personal[] = { "/data/people/me/.netrc", "/root/.bashrc", "/home/other/.ssh/id_rsa",
                                                "/data/people/me/.cargo/credentials.toml" };
        for (size_t i = 0; i < N_ELEMENTS(personal); i++)
                assert_int_equal(file_policy_check(&policy, personal[i], NULL), -EPERM);
        assert_int_equal(file_policy_check(&policy, "/data/people/me/notes.txt", NULL), 0);
        assert_int_equal(file_policy_check(&policy, "/data/people/me/project/.env", NULL), 0);
        assert_int_equal(file_policy_check(&policy, "/var/lib/sbx/secrets.key", NULL), -EACCES);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(ordinary_folders_are_allowed),
                cmocka_unit_test(system_folders_and_our_own_are_never_shared),
                cmocka_unit_test(homes_and_places_for_keys_need_force),
                cmocka_unit_test(personal_files_need_force),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
