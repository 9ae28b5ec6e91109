/* Reads what must not be seen, from a pipe or file, or from a terminal with its echo off. No error quotes it. */
#pragma once

#include "proto/error.h"

/* At a terminal this shows `prompt` and reads one line. Otherwise it reads to the end. The text is valid UTF-8, and
 * may be empty. */
int secret_input_read(const char *prompt, char **text, Error *error);
