/* `sbxctl help manual`: the page sbxctl(1), in roff. The build installs it. */
#include <stdio.h>

#include "client/help/help.h"

/* A longer table that several commands share is explained only once. */
#define REPEATED_OPTIONS_MAX 4

static const char opening[] =
        ".TH SBXCTL 1 \"\" \"sbxd " SBX_VERSION "\" \"User Commands\"\n"
        ".nh\n.ad l\n"
        ".SH NAME\n"
        "sbxctl \\- run programs in virtual machines that see only what you grant them\n"
        ".SH SYNOPSIS\n"
        ".B sbxctl\n.I COMMAND\n.RI [ OPTIONS ]\n"
        ".SH DESCRIPTION\n"
        ".B sbxctl\nis the client of\n.BR sbxd (8).\n"
        "It makes sandboxes, runs coding agents and commands in them, and answers their requests.\n"
        "At a terminal and without a command, it opens the dashboard.\n"
        ".PP\nAs a\n.IR NAME ,\na full stop is the sandbox of the current folder.\n"
        "In a session,\n.B Ctrl\\-]\nopens the menu in which you answer requests or detach.\n"
        ".SH OPTIONS\n"
        "Every command takes these.\n";

static const char closing[] =
        ".SH EXIT STATUS\n"
        "0 for success, 1 for failure, and 2 for wrong usage.\n"
        "A command that waits for a session exits with the status of that, or with\n"
        "124 after a time-out, 125 if the sandbox or the link failed, 126 if the program is not executable,\n"
        "127 if it is not found, and 128+N for signal N.\n"
        ".SH ENVIRONMENT\n"
        ".TP\n.B SBX_HOST\nThe default of\n.BR \\-\\-host .\n"
        ".TP\n.B SBX_SOCKET\nThe default of\n.BR \\-\\-socket .\n"
        ".TP\n.B NO_COLOR\nTurns colour off.\n"
        ".SH FILES\n"
        ".TP\n.I \\(ti/.config/sbx/config.yaml\nYour defaults, profiles and agents.\n"
        ".TP\n.I .sbx.yaml\nA project's settings, which count once you have accepted them.\n"
        ".SH EXAMPLES\n"
        ".nf\n"
        "sbxctl run claude              # an agent, in this folder\n"
        "sbxctl run \\-\\-rm \\-\\- make test   # a command, in a throw-away sandbox\n"
        "sbxctl requests                # what waits for your answer\n"
        ".fi\n"
        ".SH SEE ALSO\n"
        ".BR sbxd (8)\n";

/* Each character stays what a user would type, and `this` becomes bold. */
static void put_text(const char *text) {
        static const char *const escapes[128] = {
                ['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq", ['"'] = "\\(dq",
                ['~'] = "\\(ti", ['^'] = "\\(ha", ['\n'] = "\n\\&",
        };
        bool bold = false;
        for (const unsigned char *c = (const unsigned char *)text; *c; c++)
                if (*c == '`')
                        fputs((bold = !bold) ? "\\fB" : "\\fR", stdout);
                else if (*c == '\n' && c > (const unsigned char *)text && (c[-1] == '.' || c[-1] == '\n'))
                        fputs("\n.br\n\\&", stdout); /* within a sentence, man fills the lines anew */
                else if (*c < N_ELEMENTS(escapes) && escapes[*c])
                        fputs(escapes[*c], stdout);
                else
                        putchar(*c);
}

static void put_line(const char *start, const char *text) {
        fputs(start, stdout);
        put_text(text);
        putchar('\n');
}

static void put_options(const Option *options) {
        for (const Option *option = options; option->name; option++) {
                fputs(".TP\n", stdout);
                if (option->letter)
                        printf("\\fB\\-%c\\fR, ", option->letter);
                fputs("\\fB\\-\\-", stdout);
                put_text(option->name);
                if (option->value) {
                        fputs(" \\fI", stdout);
                        put_text(option->value);
                }
                put_line("\\fR\n\\&", option->help);
        }
}

static const Command *first_with(const Option *options) {
        for (const CommandFamily *family = command_families; family->title; family++)
                for (const Command *command = family->commands; command->name; command++)
                        for (size_t i = 0; i < COMMAND_OPTION_TABLES; i++)
                                if (command->options[i] == options && !(command->flags & COMMAND_INTERNAL))
                                        return command;
        return NULL;
}

static void put_table(const Command *command, const Option *options) {
        const Command *first = first_with(options);
        size_t count = 0;
        while (options[count].name)
                count++;
        if (!first || first == command || count <= REPEATED_OPTIONS_MAX) {
                put_options(options);
                return;
        }
        fputs(".PP\nAs for \\fB", stdout);
        put_text(first->name);
        fputs("\\fR:\n", stdout);
        for (size_t i = 0; i < count; i++) {
                fputs("\\fB\\-\\-", stdout);
                put_text(options[i].name);
                puts(i + 1 < count ? "\\fR," : "\\fR.");
        }
}

static void put_command(const Command *command) {
        fputs(".TP 4\n\\fBsbxctl ", stdout);
        put_text(command->name);
        put_line(*command->synopsis ? "\\fR " : "\\fR", command->synopsis);
        put_line("\\&", command->summary);
        if (command->details)
                put_line(".IP\n\\&", command->details);
        for (size_t i = 0; i < COMMAND_OPTION_TABLES && command->options[i]; i++) {
                puts(".RS 4");
                put_table(command, command->options[i]);
                puts(".RE");
        }
}

int command_manual(Invocation *invocation, Error *error) {
        fputs(opening, stdout);
        put_options(global_options);
        puts(".SH COMMANDS");
        for (const CommandFamily *family = command_families; family->title; family++) {
                put_line(".SS ", family->title);
                for (const Command *command = family->commands; command->name; command++)
                        if (!(command->flags & COMMAND_INTERNAL))
                                put_command(command);
        }
        fputs(closing, stdout);
        return 0;
}
