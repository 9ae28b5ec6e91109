/* Finds the folders that should be local and are not: the host makes and removes them unseen by the guest. */
#pragma once

#include "guest-agent/locals/cover.h"

/* For a job. Gives each an entry in the store, and returns whether cover_all() has anything to do. */
bool search_uncovered(const LocalSettings *settings);
