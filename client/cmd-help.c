/* Help, made from the tables of commands and options. */
#include <stdio.h>

#include "client/help/help.h"

static void print_options(const Option *options) {
        for (const Option *option = options; option && option->name; option++) {
                char letter[] = { '-', option->letter, ',', '\0' };
                scoped_free char *spelling = xasprintf("--%s %s", option->name, option->value ? option->value : "");
                printf("  %3s %-23s %s\n", option->letter ? letter : "", spelling, option->help);
        }
}

void help_print_overview(void) {
        puts("Usage: sbxctl COMMAND [OPTIONS]\n\nRuns programs in virtual machines that see only what you grant them.");
        for (const CommandFamily *family = command_families; family->title; family++) {
                printf("\n%s:\n", family->title);
                for (const Command *command = family->commands; command->name; command++)
                        if (!(command->flags & COMMAND_INTERNAL))
                                printf("  %-12s %s\n", command->name, command->summary);
        }
        puts("\nOptions of every command:");
        print_options(global_options);
        puts("\nAs a NAME, `.` is the sandbox of the current folder.");
}

void help_print_command(const Command *command) {
        printf("Usage: sbxctl %s %s\n\n%s\n", command->name, command->synopsis, command->summary);
        if (command->details)
                printf("\n%s\n", command->details);
        puts("\nOptions:");
        for (size_t i = 0; i < COMMAND_OPTION_TABLES; i++)
                print_options(command->options[i]);
        print_options(global_options);
}

static int command_help(Invocation *invocation, Error *error) {
        if (invocation->n_operands == 0) {
                help_print_overview();
                return 0;
        }
        const Command *command;
        int r = command_find(invocation->operands[0], invocation->operands[1], &command, error);
        if (r == 0)
                help_print_command(command);
        return r;
}

/* clang-format off */
const Command help_commands[] = {
        { "help complete", command_complete, "-- WORD...", 0, 0,
          COMMAND_OFFLINE | COMMAND_INTERNAL | COMMAND_TAKES_WORDS, { 0 },
          "List what the last word may become. A shell's completion calls this." },
        { "help manual", command_manual, "", 0, 0, COMMAND_OFFLINE | COMMAND_INTERNAL, { 0 },
          "Print the source of the man page." },
        { "help", command_help, "[COMMAND]", 0, 2, COMMAND_OFFLINE, { 0 }, "List the commands, or explain one." },
        { 0 },
};
/* clang-format on */
