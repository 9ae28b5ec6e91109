/* Where a client puts a private copy, and where sbxd has the guest look for it: in GUEST_COPIES/ID/tree. That is on the
 * home disk, so it outlasts a new image. */
#pragma once

#include "proto/guest.h"

#define GUEST_COPIES GUEST_HOME "/.sbx-copies"
