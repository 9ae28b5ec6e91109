/* Docker without systemd: the agent listens on its socket, and starts dockerd for the first caller. */
#pragma once

#include <stdbool.h>

/* Listens if dockerd is installed, and nothing else has its socket. */
void docker_offer(void);
void docker_stop(void);
bool docker_is_running(void);
