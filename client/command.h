/* A command declares its name, options, help and handler in one row. Parsing and help both come from that row. */
#pragma once

#include "client/link.h"

#define EXIT_USAGE 2
#define EXIT_SANDBOX_FAILED 125

/* Wrong usage has an errno that no error of the protocol turns into. */
#define ERROR_USAGE EDOM
#define error_usage(error, hint, ...) error_set(error, ERROR_USAGE, hint, __VA_ARGS__)

typedef struct Option {
        const char *name;  /* NULL ends a table */
        char letter;       /* or 0 */
        const char *value; /* what help calls its value; NULL for a flag */
        const char *help;
} Option;

typedef struct Invocation Invocation;

/* Returns the exit status, or a negative errno. */
typedef int CommandHandler(Invocation *invocation, Error *error);

typedef enum CommandFlags {
        COMMAND_OFFLINE = 1 << 0,       /* is not given a connection */
        COMMAND_NAMES_SANDBOX = 1 << 1, /* its first operand is a sandbox, or "." */
        COMMAND_TAKES_WORDS = 1 << 2,   /* a command for the guest may follow */
        COMMAND_GUEST_STATUS = 1 << 3,  /* exits with a session's status, so its own failure is 125 */
        COMMAND_INTERNAL = 1 << 4,      /* only programs start it, and help does not list it */
} CommandFlags;

#define COMMAND_OPTION_TABLES 6

typedef struct Command {
        const char *name; /* one word or two; NULL ends a table */
        CommandHandler *handler;
        const char *synopsis;
        size_t operands_min, operands_max;
        CommandFlags flags;
        const Option *options[COMMAND_OPTION_TABLES];
        const char *summary;
        const char *details; /* may be NULL */
} Command;

typedef struct CommandFamily {
        const char *title; /* NULL ends the table */
        const Command *commands;
} CommandFamily;

typedef struct GivenOption {
        const char *name, *value;
} GivenOption;

struct Invocation {
        const Command *command;
        GivenOption *options; /* in the order given; a NULL name ends them */
        const char **operands;
        size_t n_operands;
        char **words;     /* the guest's command, or NULL */
        char *sandbox;    /* with COMMAND_NAMES_SANDBOX, if one was named */
        const char *host; /* as given; remote_host() has the one that counts */
        const char *socket;
        Link *link;
};

extern const CommandFamily command_families[];
extern const Command run_commands[], session_commands[], sandbox_commands[], listing_commands[], folder_commands[],
        network_commands[], secret_commands[], request_commands[], audit_commands[], host_commands[], help_commands[],
        catalogue_commands[], monitor_commands[];
extern const Option global_options[], json_options[];

/* `words` are the arguments after the program's name. Clear the invocation after a failure too. */
int invocation_parse(Invocation *invocation, char **words, Error *error);
/* Its first half, which accepts an unfinished line and chooses no sbxd. */
int invocation_read(Invocation *invocation, char **words, Error *error);
/* Returns the exit status, or a negative errno. */
int invocation_run(Invocation *invocation, Error *error);
void invocation_clear(Invocation *invocation);
bool option_given(const Invocation *invocation, const char *name);
const char *option_value(const Invocation *invocation, const char *name); /* the last one given, or NULL */
json_t *option_values(const Invocation *invocation, const char *name);    /* a new array */

/* `second` may be NULL. It is used only if the command's name has two words. */
int command_find(const char *first, const char *second, const Command **command, Error *error);
void help_print_overview(void);
void help_print_command(const Command *command);
