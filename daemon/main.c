/* sbxd: reads its options, opens its state, and runs the loop until it is told to end. Sandboxes outlive it,
 * unless the signal is SIGPWR. SIGHUP reloads the settings. */
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/api/api.h"
#include "daemon/core/adopt.h"
#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/images.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/clock.h"
#include "daemon/core/reload.h"
#include "daemon/core/spare/spare.h"
#include "daemon/host/disks.h"
#include "daemon/places.h"
#include "proto/log.h"

#define DRAIN_MS 10000
#define POWER_OFF_MS 100000 /* less than the unit's TimeoutStopSec */
#define DRAIN_CHECK_MS 20

static const char usage[] =
        "Usage: sbxd [--config FILE] [--socket PATH] [--state-dir DIR] [--image-dir DIR] [--no-spare]\n"
        "\n"
        "Runs sandboxes for sbxctl. Stays in the foreground and logs to standard error.\n"
        "\n"
        "  --config FILE    the administrator's settings (" DEFAULT_CONFIG_PATH ")\n"
        "  --socket PATH    where clients connect (" DEFAULT_SOCKET_PATH ")\n"
        "  --state-dir DIR  the database and the sandboxes' disks (" DEFAULT_STATE_DIR ")\n"
        "  --image-dir DIR  images, which daemons may share (images in the state folder)\n"
        "  --no-spare       keep no spare VM, whatever the settings say\n"
        "  --version\n";

static struct {
        const char *config_path;
        Places places;
        HostSettings host_settings;
        Daemon daemon;
        Server *server;
        struct event *signals[3], *hang_up, *drain;
        uint64_t drain_deadline;
        bool powering_off;
} self;

/* Returns -1 to go on, or the status to exit with. */
static int options_parse(int argc, char **argv) {
        static const struct option options[] = {
                { "config", required_argument, NULL, 'c' },    { "socket", required_argument, NULL, 's' },
                { "state-dir", required_argument, NULL, 'd' }, { "image-dir", required_argument, NULL, 'i' },
                { "no-spare", no_argument, NULL, 'n' },        { "help", no_argument, NULL, 'h' },
                { "version", no_argument, NULL, 'v' },         { 0 },
        };

        for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) >= 0;)
                switch (option) {
                case 'c':
                        self.config_path = optarg;
                        break;
                case 's':
                        self.places.socket = optarg;
                        break;
                case 'd':
                        self.places.state_dir = optarg;
                        break;
                case 'i':
                        self.places.image_dir = optarg;
                        break;
                case 'n':
                        self.daemon.spare_is_barred = true;
                        break;
                case 'h':
                        fputs(usage, stdout);
                        return 0;
                case 'v':
                        puts("sbxd " SBX_VERSION);
                        return 0;
                default:
                        fputs(usage, stderr);
                        return 2;
                }

        if (optind == argc)
                return -1;
        log_error("unexpected argument '%s'", argv[optind]);
        return 2;
}

static void process_prepare(void) {
        /* So that nothing which is opened later can be mistaken for a standard stream. */
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
                if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
                        abort();

        struct rlimit files;
        if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
                files.rlim_cur = files.rlim_max;
                setrlimit(RLIMIT_NOFILE, &files);
        }
        umask(022);
        signal(SIGPIPE, SIG_IGN);
        signal(SIGHUP, SIG_IGN); /* until there is a loop to reload in */
        mallopt(M_ARENA_MAX, 1); /* few tasks run at once, and malloc_trim() leaves the top of other arenas */
        json_object_seed(0);
}

/* Lets changes that have begun come to their end, within reason. The next sbxd copes with any that have not. */
static void on_drain(evutil_socket_t fd, short what, void *userdata) {
        bool busy = tasks_off_loop() > 0 || brokers_are_refreshing(&self.daemon) || spare_is_leaving() ||
                    vms_are_being_discarded();
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &self.daemon.sandboxes, link)
                busy |= sandbox->locked || sandbox->stoppers > 0 || (self.powering_off && sandbox->machine);

        if (busy && now_monotonic_ms() < self.drain_deadline) {
                timer_arm(self.drain, DRAIN_CHECK_MS);
                return;
        }
        TAILQ_FOREACH(sandbox, &self.daemon.sandboxes, link)
                audit_flush_counts(sandbox);
        event_base_loopbreak(self.daemon.base);
}

static void power_off(Sandbox *sandbox) {
        sandbox_stop(sandbox, "sbxd", "sbxd or its host was shut down");
}

static void on_signal(evutil_socket_t number, short what, void *userdata) {
        if (!self.server) {
                self.drain_deadline = 0;
                return;
        }
        self.powering_off = number == SIGPWR;
        log_info("ending; sandboxes %s", self.powering_off ? "stop too" : "keep running");
        sd_notify(false, "STOPPING=1");
        server_free(ptr_move(&self.server));
        images_cancel_build(&self.daemon);
        self.daemon.spare_is_barred = true;
        spare_review(&self.daemon);

        Sandbox *sandbox;
        if (self.powering_off)
                TAILQ_FOREACH(sandbox, &self.daemon.sandboxes, link)
                        sandbox_spawn(sandbox, power_off);
        self.drain_deadline = deadline_in(self.powering_off ? POWER_OFF_MS : DRAIN_MS);
        timer_arm(self.drain, DRAIN_CHECK_MS);
}

static void on_hang_up(evutil_socket_t number, short what, void *userdata) {
        if (self.server)
                reload_in_background(&self.daemon);
}

static int loop_open(Error *error) {
        static const int endings[] = { SIGTERM, SIGINT, SIGPWR };
        struct event_base *base = self.daemon.base = event_base_new();
        if (!base)
                return error_set(error, EIO, NULL, "cannot make the event loop");

        self.drain = must(evtimer_new(base, on_drain, NULL));
        for (size_t i = 0; i < N_ELEMENTS(endings); i++) {
                self.signals[i] = must(evsignal_new(base, endings[i], on_signal, NULL));
                event_add(self.signals[i], NULL);
        }
        self.hang_up = must(evsignal_new(base, SIGHUP, on_hang_up, NULL));
        event_add(self.hang_up, NULL);
        return tasks_open(base, error);
}

static int database_load(Daemon *daemon, Error *error) {
        scoped_free char *path = xasprintf("%s/sbxd.db", self.places.state_dir);
        scoped_free char *disks = xasprintf("%s/disks", self.places.state_dir);
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        int r = disks_list(daemon->host, &ids, &count, error);
        return r < 0 ? r : store_open(path, count > 0 ? disks : NULL, &daemon->store, error);
}

static int daemon_open(Error *error) {
        Daemon *daemon = &self.daemon;
        TAILQ_INIT(&daemon->sandboxes);
        self.host_settings = (HostSettings){
                .state_dir = self.places.state_dir,
                .image_dir = self.places.image_dir,
                .helper_dir = self.places.helper_dir,
                .libvirt_uri = daemon->config->libvirt_uri,
                .accelerator = daemon->config->accelerator,
                .transport = daemon->config->transport,
                .first_uid = (uid_t)daemon->config->first_uid,
                .n_uids = (uid_t)daemon->config->n_uids,
        };

        int r = host_open(&self.host_settings, &daemon->host, error);
        if (r == 0)
                r = database_load(daemon, error);
        if (r == 0)
                r = loop_open(error);
        if (r == 0)
                r = clocks_watch(daemon, error);
        if (r == 0)
                r = daemon_adopt(daemon, error);
        if (r == 0)
                brokers_adopt(daemon);
        return r;
}

static int run(Error *error) {
        if (geteuid() != 0)
                return error_set(error, EACCES, "Start it with sudo.", "sbxd must run as root");

        int r = places_find_helpers(&self.places, error);
        if (r == 0)
                r = reload_open(&self.daemon, self.config_path, self.places.helper_dir, error);
        if (r == 0)
                r = places_claim(&self.places, error);
        if (r == 0)
                r = daemon_open(error);
        if (r < 0)
                return r;

        int listen_fd = places_listen(&self.places, self.daemon.config->socket_group, error);
        if (listen_fd < 0)
                return listen_fd;
        self.server = server_new(&self.daemon, listen_fd);
        log_info("version " SBX_VERSION " is listening on %s", self.places.socket);
        sd_notify(false, "READY=1");
        if (event_base_dispatch(self.daemon.base) < 0)
                return error_set(error, EIO, NULL, "the event loop failed");
        return 0;
}

int main(int argc, char **argv) {
        log_set_program("sbxd");
        int status = options_parse(argc, argv);
        if (status >= 0)
                return status;

        process_prepare();
        Error error;
        status = run(&error) < 0;
        if (status)
                log_error("%s%s%s", error.message, error.hint[0] ? ". " : "", error.hint);

        /* Libraries' exit handlers must not run under a thread that is still using them. */
        if (tasks_off_loop() > 0)
                _exit(status);
        store_close(ptr_move(&self.daemon.store));
        return status;
}
