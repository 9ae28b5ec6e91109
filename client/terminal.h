/* The user's terminal, and the signals that could leave it in a guest's modes. There is one for the process. */
#pragma once

#include "proto/error.h"

typedef struct TerminalSize {
        int rows, cols;
} TerminalSize;

TerminalSize terminal_size(void); /* 24 by 80 if there is none */
/* Whether reading standard input would stop this process, because it is a background job. */
bool terminal_is_anothers(void);

/* From here on a signal that ends or suspends the process restores the terminal first. Returns a descriptor that
 * yields a byte, the signal's number, for SIGWINCH, SIGCONT and those in `reported`, which ends with 0. */
int terminal_guard(const int *reported, Error *error);
int terminal_make_raw(Error *error);
/* Undoes the modes, and raw input. */
void terminal_restore(void);

/* The TerminalModes that would have to be undone now. */
void terminal_set_modes(unsigned modes);
unsigned terminal_modes(void);
void terminal_reset_modes(void);

int terminal_fd(void); /* for drawing */
void terminal_write(const char *text);
