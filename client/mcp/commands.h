/* What the files of this folder share. */
#pragma once

#include "client/command.h"

CommandHandler command_mcp_add, command_mcp_import, command_mcp_login;

/* Adds the lists of --allow, --deny and --ask. */
void policy_from_options(const Invocation *invocation, json_t *params);
/* Its URL, or its command as a shell would take it. */
char *server_text(const json_t *server);
/* Replaces the first word of a command by the absolute path of the program that PATH has under that name. */
int program_resolve(json_t *command, Error *error);
