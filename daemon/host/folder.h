/* Opens a user's folder with that user's rights and no others. */
#pragma once

#include "daemon/host/host.h"

typedef struct Folder {
        int fd;       /* O_PATH: pins the folder, whatever happens to its name */
        char *path;   /* resolved, and valid UTF-8 */
        char **links; /* the resolved place of each symlink that was followed; ends with NULL */
        char *home;   /* the owner's resolved home folder, or NULL */
        bool can_write;
        char *file; /* for a single file, its name: `path` is then the file's, and `fd` pins the folder that holds it */
} Folder;

/* Fails unless the owner can reach, list and enter the folder, or read the regular file. Without `follow`, any symlink
 * on the way is an error. */
int folder_open(Host *host, const Owner *owner, const char *path, bool follow, Folder **folder, Error *error);
void folder_free(Folder *folder);
DEFINE_SCOPED(Folder, folder_free);
