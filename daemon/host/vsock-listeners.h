/* The vsock ports on which programs of this host listen. Any guest with a vsock device can dial them. */
#pragma once

#include "proto/error.h"

/* Asks the kernel, and dials nothing. Gives a list such as "22, 5000", or "" if there is none. */
int vsock_listeners(char **ports, Error *error);
