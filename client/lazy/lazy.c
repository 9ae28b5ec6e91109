#include "client/lazy/lazy.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_NOT_LOADED 127

void *lazy_find(const char *library, const char *function) {
        void *handle = dlopen(library, RTLD_NOW);
        void *found = handle ? dlsym(handle, function) : NULL;
        if (!found) {
                fprintf(stderr, "sbxctl: this command needs the library %s: %s\n", library, dlerror());
                exit(EXIT_NOT_LOADED);
        }
        return found;
}
