/* libvirt removes a share in two steps: it takes the device's socket from QEMU, and then notes that. The embedded
 * driver can die in between. Its successor repeats the first step, and ends the VM if that fails. So each share in the
 * notes gets a stand-in for its socket, which QEMU refuses if it still has the real one. */
#include "daemon/host/reconcile.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/host/files.h"
#include "proto/io.h"

#define ANSWER_TIMEOUT_MS 2000 /* for all of one QEMU's answers */

typedef struct Monitor {
        int fd;
        uint64_t deadline;
} Monitor;

static bool monitor_connect(Monitor *monitor, const char *path) {
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        if (strlen(path) >= sizeof(address.sun_path))
                return false;
        memcpy(address.sun_path, path, strlen(path));
        return connect(monitor->fd, (struct sockaddr *)&address, sizeof(address)) == 0;
}

static bool monitor_send(const Monitor *monitor, const char *command) {
        return send(monitor->fd, command, strlen(command), MSG_NOSIGNAL) == (ssize_t)strlen(command);
}

/* QEMU answers each command with a line, and drops those that it has not begun when we hang up. */
static void monitor_await(const Monitor *monitor, const char *mark) {
        size_t matched = 0;
        for (uint64_t now; mark[matched] && (now = now_monotonic_ms()) < monitor->deadline;) {
                char bytes[4096];
                if (!fd_wait_readable(monitor->fd, (unsigned)(monitor->deadline - now)))
                        return;
                ssize_t n = recv(monitor->fd, bytes, sizeof(bytes), 0);
                if (n <= 0)
                        return;
                for (ssize_t i = 0; i < n && mark[matched]; i++)
                        matched = bytes[i] == mark[matched] ? matched + 1 : 0;
        }
}

static void add_stand_ins(const char *monitor_path, const xmlNodeSet *aliases) {
        scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        Monitor monitor = { fd, now_monotonic_ms() + ANSWER_TIMEOUT_MS };
        if (fd < 0 || !monitor_connect(&monitor, monitor_path) ||
            !monitor_send(&monitor, "{\"execute\": \"qmp_capabilities\"}"))
                return;

        for (int i = 0; i < aliases->nodeNr; i++) {
                xmlChar *alias = must(xmlNodeGetContent(aliases->nodeTab[i]));
                scoped_free char *command =
                        xasprintf("{\"execute\": \"chardev-add\", \"arguments\": {\"id\": "
                                  "\"chr-vu-%s\", \"backend\": {\"type\": \"null\", \"data\": {}}}}",
                                  (const char *)alias);
                xmlFree(alias);
                if (!monitor_send(&monitor, command))
                        return;
        }
        if (monitor_send(&monitor, "{\"execute\": \"query-name\", \"id\": \"~last\"}"))
                monitor_await(&monitor, "~last");
}

static void reconcile_domain(const char *notes_path) {
        xmlDoc *notes = xmlReadFile(notes_path, NULL, XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
        if (!notes)
                return;
        xmlXPathContext *context = must(xmlXPathNewContext(notes));
        xmlXPathObject *monitor = must(xmlXPathEval((const xmlChar *)"string(/domstatus/monitor/@path)", context));
        xmlXPathObject *aliases =
                must(xmlXPathEval((const xmlChar *)"/domstatus/domain/devices/filesystem/alias/@name", context));
        if (!xmlXPathNodeSetIsEmpty(aliases->nodesetval))
                add_stand_ins((const char *)monitor->stringval, aliases->nodesetval);
        xmlXPathFreeObject(aliases);
        xmlXPathFreeObject(monitor);
        xmlXPathFreeContext(context);
        xmlFreeDoc(notes);
}

void reconcile_domains(const char *root) {
        scoped_free char *folder = xasprintf("%s/run/qemu", root);
        DIR *listing = opendir(folder);
        if (!listing)
                return;
        xmlInitParser();
        for (const struct dirent *entry; (entry = readdir(listing));)
                if (fnmatch("*.xml", entry->d_name, 0) == 0) {
                        scoped_free char *path = xasprintf("%s/%s", folder, entry->d_name);
                        reconcile_domain(path);
                }
        closedir(listing);
}
