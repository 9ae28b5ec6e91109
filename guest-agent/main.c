/* sbx-agent: the guest's PID 1, and the command with which programs in the guest ask the host for more. */
#include <malloc.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/commands.h"
#include "guest-agent/link.h"
#include "guest-agent/local.h"
#include "guest-agent/machine.h"
#include "guest-agent/tree.h"
#include "proto/log.h"

/* Stream buffers come and go all the time, and faulting their pages in again is slow under emulation. */
#define HEAP_SLACK_BYTES (4 << 20)

struct event_base *agent_loop;

static int run_init(void) {
        mallopt(M_TRIM_THRESHOLD, HEAP_SLACK_BYTES);
        mallopt(M_MMAP_THRESHOLD, HEAP_SLACK_BYTES);
        machine_boot();

        agent_loop = must(event_base_new());
        children_init(trees_sweep);
        local_listen();
        link_start();
        event_base_dispatch(agent_loop);
        log_error("the event loop failed");
        return EXIT_FAILURE;
}

int main(int argc, char **argv) {
        log_set_program("sbx-agent");
        /* The name tells the kernel's start from that of a command which is first in a PID namespace. */
        return getpid() == 1 && streq(argv[0], "/init") ? run_init() : commands_run(argc, argv);
}
