/* The files on their way to a guest's home folder, already stripped, and what the user must be told about them. */
#pragma once

#include <jansson.h>

#include "client/personal/home.h"

typedef enum Origin {
        ORIGIN_COPY,     /* an agent's instructions and skills; may be missing */
        ORIGIN_SETTINGS, /* an agent's settings; may be missing */
        ORIGIN_DOTFILE,  /* listed by the user */
} Origin;

typedef struct BundleFile {
        char *path; /* relative to the home folder */
        char *bytes;
        size_t size;
        bool executable;
} BundleFile;

typedef struct Bundle {
        BundleFile *files;
        size_t n_files, n_entries, size;
        bool full;
        json_t *notes; /* sentences */
} Bundle;

Bundle *bundle_new(void);
void bundle_free(Bundle *bundle);
DEFINE_SCOPED(Bundle, bundle_free);

void bundle_note(Bundle *bundle, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds a file or a tree below the home folder. What cannot be copied becomes a note. */
void bundle_gather(Bundle *bundle, Home *home, const char *path, Origin origin);
/* Adds text to the end of a file, which is made if need be. */
void bundle_append(Bundle *bundle, const char *path, const char *text);
/* A tar archive that depends on nothing but the files' names, modes and content. */
char *bundle_archive(const Bundle *bundle, size_t *size);
