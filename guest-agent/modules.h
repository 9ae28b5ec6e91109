/* The kernel modules in the initramfs. */
#pragma once

/* Returns once the disks and the channel have their drivers. The others follow, on another processor if there is one.
 */
void modules_load(void);
/* Waits for those others. It blocks, and so is for jobs. */
void modules_await(void);
