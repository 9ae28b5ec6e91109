/* virtiofsd holds a descriptor for each inode that the guest caches, and runs out in a large tree. So the guest
 * forgets the inodes that nothing uses whenever it has gathered some thousands. */
#pragma once

#include <stdbool.h>

/* On while any folder is mounted. */
void inodes_watch(bool on);
