/* The system calls and the memory of a running guard. */
#pragma once

#include "proto/error.h"

/* Binds every thread. */
int confine_system_calls(Error *error);
int confine_memory(Error *error);
