/* The arguments of a tool call. They come from the guest as text, so that their size and depth can fail only the call,
 * and not the channel that carries it. */
#pragma once

#include "proto/rpc.h"

int tool_arguments_parse(GuestText text, json_t **arguments, Error *error);
/* For the user. It is written anew from what the server will get, so that no spelling can hide anything. */
char *tool_arguments_show(const json_t *arguments);
