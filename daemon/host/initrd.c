#include "daemon/host/initrd.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/guest.h"
#include "proto/io.h"

#define FILE_MAX (64 * MIB)
#define CONSOLE_MAJOR 5
#define CONSOLE_MINOR 1

typedef struct Entry {
        const char *path; /* absolute, in the guest */
        unsigned mode;
        const char *data;
        size_t size;
        unsigned major, minor;
} Entry;

static void pad(FILE *archive) {
        while (ftell(archive) % 4)
                fputc(0, archive);
}

static void add(FILE *archive, Entry entry) {
        const char *name = entry.path + (entry.path[0] == '/');
        size_t name_size = strlen(name) + 1;
        /* inode, mode, uid, gid, links, mtime, size, the device it is on, the device it is, name size, checksum */
        size_t fields[] = { 0, entry.mode, 0, 0, 1, 0, entry.size, 0, 0, entry.major, entry.minor, name_size, 0 };
        fputs("070701", archive);
        for (size_t i = 0; i < N_ELEMENTS(fields); i++)
                fprintf(archive, "%08zx", fields[i]);
        fwrite(name, 1, name_size, archive);
        pad(archive);
        if (entry.size)
                fwrite(entry.data, 1, entry.size, archive);
        pad(archive);
}

static int add_file(FILE *archive, const char *path, mode_t mode, const char *source, Error *error) {
        scoped_free char *data = NULL;
        size_t size;
        int r = file_read(source, FILE_MAX, &data, &size, error);
        if (r == 0)
                add(archive, (Entry){ path, S_IFREG | mode, data, size });
        return r;
}

static int add_modules(FILE *archive, const char *folder, Error *error) {
        scoped_free char *order_path = xasprintf("%s/order", folder);
        scoped_free char *names = NULL;
        int r = file_read(order_path, MIB, &names, NULL, error);
        if (r < 0)
                return r;

        add(archive, (Entry){ "/modules", S_IFDIR | 0755 });
        scoped_free char *order = xstrdup("");
        char *rest;
        for (char *name = strtok_r(names, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
                scoped_free char *source = xasprintf("%s/%s", folder, name);
                scoped_free char *path = xasprintf("/modules/%s", name);
                r = add_file(archive, path, 0644, source, error);
                if (r < 0)
                        return r;
                scoped_free char *earlier = order;
                order = xasprintf("%s%s\n", earlier, path);
        }
        add(archive, (Entry){ GUEST_MODULE_LIST, S_IFREG | 0644, order, strlen(order) });
        return 0;
}

/* Linux asks the firmware for the table of PCI interrupt lines whenever it enables a device, and QEMU 7's ACPI code
 * computes all 128 rows each time: 0.2 s under emulation. This ACPI table, which the kernel finds by its path, replaces
 * that code by its result: CopyObject (\_SB.PCI0._PRT (), \_SB.PCI0._PRT). */
static void add_acpi_table(FILE *archive) {
#define ROUTING_TABLE "\\/\003_SB_PCI0_PRT"
        enum {
                LENGTH_AT = 4,
                CHECKSUM_AT = 9
        };
        /* signature, length, revision, checksum; the vendor, the table and the compiler; the code */
        char table[] = "SSDT\0\0\0\0\1\0"
                       "SBXD  ROUTING \1\0\0\0SBXD\1\0\0\0"
                       "\235" ROUTING_TABLE ROUTING_TABLE;
        size_t size = sizeof(table) - 1;
        table[LENGTH_AT] = (char)size;
        unsigned char sum = 0;
        for (size_t i = 0; i < size; i++)
                sum += (unsigned char)table[i];
        table[CHECKSUM_AT] = (char)-sum;
        add(archive, (Entry){ "/kernel/firmware/acpi/routing.aml", S_IFREG | 0644, table, size });
}

static int add_all(FILE *archive, const char *agent, const char *module_folder, Error *error) {
        add_acpi_table(archive);
        /* The kernel opens this as the standard streams of /init. */
        add(archive, (Entry){ "/dev", S_IFDIR | 0755 });
        add(archive, (Entry){ "/dev/console", S_IFCHR | 0600, .major = CONSOLE_MAJOR, .minor = CONSOLE_MINOR });
        int r = add_file(archive, "/init", 0755, agent, error);
        if (r < 0 || (r = add_modules(archive, module_folder, error)) < 0)
                return r;
        add(archive, (Entry){ "TRAILER!!!" });
        return 0;
}

int initrd_pack(const char *agent, const char *module_folder, char **out, size_t *out_size, Error *error) {
        scoped_free char *data = NULL;
        size_t size = 0;
        FILE *archive = must(open_memstream(&data, &size));
        int r = add_all(archive, agent, module_folder, error);
        bool failed = ferror(archive);
        if (fclose(archive) != 0 || failed)
                return error_system(error, ENOMEM, "cannot pack the initramfs");
        if (r < 0)
                return r;
        *out = ptr_move(&data);
        *out_size = size;
        return 0;
}
