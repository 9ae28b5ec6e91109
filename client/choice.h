/* Which sandbox `run` uses: the one that is named, this folder's for this agent, or a new one. */
#pragma once

#include "client/command.h"

typedef struct Choice {
        const char *agent; /* or NULL */
        json_t *catalogue;
        json_t *given;   /* the settings of the command line */
        char *workspace; /* of a new sandbox, or NULL */
        char *subfolder; /* the current folder, if the workspace is its repository's root instead */
        json_t *sandbox;
} Choice;

/* Finds the sandbox and applies the settings, or makes it. */
int choice_make(const Invocation *invocation, Choice **choice, Error *error);
void choice_free(Choice *choice);
DEFINE_SCOPED(Choice, choice_free);
