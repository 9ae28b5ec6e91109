/* The system calls of a running guard. */
#pragma once

#include "proto/error.h"

/* Binds every thread. */
int confine_system_calls(Error *error);
