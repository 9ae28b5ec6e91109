/* What is made from the tables of commands besides `sbxctl help`: the man page, and completion in shells. */
#pragma once

#include "client/command.h"

CommandHandler command_manual, command_complete;

/* What help calls a value, and where it stands. */
typedef struct Slot {
        const Invocation *line;
        const char *option; /* NULL for an operand */
        const char *value;  /* such as NAME or DIR */
} Slot;

typedef enum SlotPaths {
        SLOT_NO_PATHS,
        SLOT_FILES,
        SLOT_FOLDERS,
} SlotPaths;

/* What the synopsis calls this operand, or NULL if there is no such operand. */
char *synopsis_operand(const Command *command, size_t index);
SlotPaths slot_paths(const Slot *slot);
/* Adds {word: description} for the names that fit. What sbxd cannot or will not list is left out. */
void slot_add_names(const Slot *slot, Link *link, json_t *candidates);
