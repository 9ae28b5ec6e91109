/* The initramfs: a cpio archive in the "newc" form, which the guest's kernel unpacks as its first root. */
#pragma once

#include "proto/error.h"

/* Packs the agent as /init with the modules that `module_folder`/order names. The same files give the same bytes. */
int initrd_pack(const char *agent, const char *module_folder, char **archive, size_t *size, Error *error);
