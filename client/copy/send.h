/* Sends a folder of this machine into a guest, without its hidden files. */
#pragma once

#include "client/copy/fetch.h"

int copy_send(Copy *copy, Error *error);
