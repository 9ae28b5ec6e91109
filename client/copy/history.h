/* A repository's history, as the guest gets it. */
#pragma once

#include <stdio.h>

#include "client/copy/libgit.h"

/* Writes a pack of all that HEAD, the branches, the remote branches and the tags reach. */
int history_pack(git_repository *repository, FILE *pack, Error *error);
/* The text of the files HEAD and packed-refs. */
int history_references(git_repository *repository, char **head, char **others, Error *error);
