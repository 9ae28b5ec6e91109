/* Turns a command line into an Invocation, and runs it. Not getopt_long(): it accepts abbreviations, which a later
 * option would break in somebody's script. */
#include "client/command.h"

#include <string.h>
#include <unistd.h>

#include "client/copy/copy.h"
#include "client/cp/cp.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/mcp/mcp.h"
#include "client/notify/notify.h"
#include "client/personal/login.h"
#include "client/port/port.h"
#include "client/power/power.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "client/snapshot/snapshot.h"
#include "client/ui/ui.h"
#include "proto/text.h"

#define CANDIDATES_MAX 128

const CommandFamily command_families[] = {
        { "Working in a sandbox", run_commands },
        { "The dashboard", ui_commands },
        { "Sessions", session_commands },
        { "Sandboxes", sandbox_commands },
        { "Pausing and quotas", power_commands },
        { "Looking at sandboxes", listing_commands },
        { "Folders", folder_commands },
        { "Copying files", cp_commands },
        { "Changes and private copies", copy_commands },
        { "Network", network_commands },
        { "Ports and SSH", port_commands },
        { "Secrets", secret_commands },
        { "Subscriptions", login_commands },
        { "MCP servers", mcp_commands },
        { "Agents and settings files", catalogue_commands },
        { "Requests", request_commands },
        { "The monitor", monitor_commands },
        { "Desktop prompts", notify_commands },
        { "Decisions", audit_commands },
        { "Snapshots and clones", snapshot_commands },
        { "Images and disks", image_commands },
        { "A remote server", remote_commands },
        { "This host", host_commands },
        { "Help", help_commands },
        { 0 },
};

const Option global_options[] = {
        { "host", 0, "[USER@]HOST",
          "Before the command: use the sbxd of that machine, through ssh. Default: $SBX_HOST." },
        { "socket", 0, "PATH", "The socket of sbxd. Default: $SBX_SOCKET, else " DEFAULT_SOCKET_PATH "." },
        { "help", 'h', NULL, "Show help." },
        { 0 },
};

#define HOST_OPTION (&global_options[0])

const Option json_options[] = {
        { "json", 0, NULL, "Print JSON." },
        { 0 },
};

int command_find(const char *first, const char *second, const Command **command, Error *error) {
        scoped_free char *both = xasprintf("%s %s", first, second ? second : "");
        scoped_free char *group = xasprintf("%s ", first);
        const char *names[CANDIDATES_MAX + 1] = { 0 }, *in_group = NULL;
        size_t count = 0;

        for (const CommandFamily *family = command_families; family->title; family++)
                for (const Command *row = family->commands; row->name && count < CANDIDATES_MAX; row++) {
                        if (streq(row->name, both) || (streq(row->name, first) && !strchr(first, ' '))) {
                                *command = row;
                                return 0;
                        }
                        if (starts_with(row->name, group))
                                in_group = row->name;
                        names[count++] = row->name;
                }

        const char *asked = in_group && second ? both : first, *near = text_suggest(asked, names);
        near = near ? near : in_group;
        scoped_free char *hint = near ? xasprintf("Did you mean `sbxctl %s`? `sbxctl help` lists the commands.", near)
                                      : xstrdup("`sbxctl help` lists the commands.");
        return error_usage(error, hint, "unknown command '%s'", asked);
}

/* Looks for `name`, or if that is NULL for `letter`. The command's own come first: `secret set` has a --host. */
static int option_find(const Command *command, const char *name, char letter, const Option **found, Error *error) {
        const char *names[CANDIDATES_MAX + 1] = { 0 };
        size_t count = 0;

        for (size_t i = command ? 0 : COMMAND_OPTION_TABLES; i <= COMMAND_OPTION_TABLES; i++)
                for (const Option *option = i == COMMAND_OPTION_TABLES ? global_options : command->options[i];
                     option && option->name && count < CANDIDATES_MAX; option++) {
                        if (name ? streq(option->name, name) : option->letter == letter) {
                                *found = option;
                                return 0;
                        }
                        names[count++] = option->name;
                }

        if (!name)
                return error_usage(error, NULL, "unknown option -%c", letter);
        const char *near = text_suggest(name, names);
        scoped_free char *hint = near ? xasprintf("Did you mean --%s?", near) : NULL;
        return error_usage(error, hint, "unknown option --%s", name);
}

/* `attached` is a value within the option's own word. Otherwise a value is the word after *cursor, which moves on. */
static int option_record(Invocation *invocation, const Option *option, const char *attached, char ***cursor,
                         Error *error) {
        if (attached && !option->value)
                return error_usage(error, NULL, "--%s takes no value", option->name);
        if (!attached && option->value && !(*cursor)[1])
                return error_usage(error, NULL, "--%s needs a value: %s", option->name, option->value);

        GivenOption given = { option->name, attached || !option->value ? attached : *++*cursor };
        if (option == HOST_OPTION) {
                invocation->host = given.value;
                return 0;
        }
        GivenOption *slot = invocation->options;
        for (; slot->name; slot++)
                if (!option->value && streq(slot->name, option->name))
                        return 0;
        *slot = given;
        return 0;
}

static int parse_long_option(Invocation *invocation, char ***cursor, Error *error) {
        const char *word = **cursor + 2, *equals = strchr(word, '=');
        scoped_free char *name = must(strndup(word, strcspn(word, "=")));
        const Option *option = NULL;
        int r = option_find(invocation->command, name, 0, &option, error);
        return option ? option_record(invocation, option, equals ? equals + 1 : NULL, cursor, error) : r;
}

static int parse_letters(Invocation *invocation, char ***cursor, Error *error) {
        for (const char *letter = **cursor + 1; *letter; letter++) {
                const Option *option = NULL;
                int r = option_find(invocation->command, NULL, *letter, &option, error);
                if (!option)
                        return r;
                r = option_record(invocation, option, option->value && letter[1] ? letter + 1 : NULL, cursor, error);
                if (r < 0 || option->value)
                        return r;
        }
        return 0;
}

static int parse_command_name(Invocation *invocation, char ***cursor, Error *error) {
        const char *first = streq(**cursor, "--version") ? "version" : **cursor;
        int r = command_find(first, (*cursor)[1], &invocation->command, error);
        if (invocation->command && strchr(invocation->command->name, ' '))
                ++*cursor;
        return r;
}

static int parse_words(Invocation *invocation, char **cursor, Error *error) {
        bool options_ended = false;
        for (; *cursor; cursor++) {
                const Command *command = invocation->command;
                const char *word = *cursor;
                bool is_option = !options_ended && word[0] == '-' && word[1];
                bool takes_words = command && (command->flags & COMMAND_TAKES_WORDS);
                int r = 0;

                if (takes_words && streq(word, "--")) {
                        invocation->words = cursor[1] ? cursor + 1 : NULL;
                        return 0;
                }
                if (takes_words && !is_option && invocation->n_operands > 0) {
                        invocation->words = cursor;
                        return 0;
                }

                if (!command && (!is_option || streq(word, "--version")))
                        r = parse_command_name(invocation, &cursor, error);
                else if (!is_option)
                        invocation->operands[invocation->n_operands++] = word;
                else if (streq(word, "--"))
                        options_ended = true;
                else
                        r = (word[1] == '-' ? parse_long_option : parse_letters)(invocation, &cursor, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int check_operands(const Invocation *invocation, Error *error) {
        const Command *command = invocation->command;
        if (!command)
                return error_usage(error, "`sbxctl run` opens a shell in a sandbox. `sbxctl help` lists the commands.",
                                   "no command was given");

        scoped_free char *usage = xasprintf("Usage: sbxctl %s %s", command->name, command->synopsis);
        if (invocation->n_operands < command->operands_min)
                return error_usage(error, usage, "an argument is missing");
        if (invocation->n_operands > command->operands_max)
                return error_usage(error, usage, "unexpected argument '%s'",
                                   invocation->operands[command->operands_max]);
        return 0;
}

static const char *variable(const char *name) {
        const char *value = getenv(name);
        return value && *value ? value : NULL;
}

/* An empty --host means this machine. */
static int choose_sbxd(Invocation *invocation, Error *error) {
        const char *host = invocation->host ? invocation->host : variable("SBX_HOST");
        const char *socket =
                option_given(invocation, "socket") ? option_value(invocation, "socket") : variable("SBX_SOCKET");
        /* The dashboard runs commands in a process that has chosen already. */
        int r = host && *host && !remote_host() ? remote_choose(host, socket, error) : 0;
        invocation->socket = remote_host() ? remote_address() : socket ? socket : DEFAULT_SOCKET_PATH;
        return r;
}

int invocation_read(Invocation *invocation, char **words, Error *error) {
        size_t count = 0;
        for (; words[count]; count++)
                if (!text_is_utf8(words[count]))
                        return error_usage(error, "The protocol carries only UTF-8 text.",
                                           "the argument '%s' is not valid UTF-8", words[count]);

        /* A word holds at most one value, and each flag is recorded once. */
        invocation->options = xcalloc(count + CANDIDATES_MAX + 1, sizeof(GivenOption));
        invocation->operands = xcalloc(count + 2, sizeof(char *));
        return parse_words(invocation, words, error);
}

int invocation_parse(Invocation *invocation, char **words, Error *error) {
        int r = invocation_read(invocation, words, error);
        if (r < 0)
                return r;

        if (option_given(invocation, "help"))
                return 0;
        r = choose_sbxd(invocation, error);
        if (r < 0)
                return r;
        if (!invocation->command && user_is_present() && isatty(STDOUT_FILENO))
                invocation->command = ui_commands;
        return check_operands(invocation, error);
}

int invocation_run(Invocation *invocation, Error *error) {
        const Command *command = invocation->command;
        if (option_given(invocation, "help")) {
                if (command)
                        help_print_command(command);
                else
                        help_print_overview();
                return 0;
        }

        if (!(command->flags & COMMAND_OFFLINE))
                invocation->link = link_new(invocation->socket);
        if ((command->flags & COMMAND_NAMES_SANDBOX) && invocation->n_operands > 0) {
                int r = lookup_sandbox_name(invocation->link, invocation->operands[0], &invocation->sandbox, error);
                if (r < 0)
                        return r;
        }
        return command->handler(invocation, error);
}

void invocation_clear(Invocation *invocation) {
        link_free(invocation->link);
        free(invocation->sandbox);
        free(invocation->options);
        free(invocation->operands);
        *invocation = (Invocation){ 0 };
}

bool option_given(const Invocation *invocation, const char *name) {
        for (const GivenOption *given = invocation->options; given->name; given++)
                if (streq(given->name, name))
                        return true;
        return false;
}

const char *option_value(const Invocation *invocation, const char *name) {
        const char *value = NULL;
        for (const GivenOption *given = invocation->options; given->name; given++)
                if (streq(given->name, name))
                        value = given->value;
        return value;
}

json_t *option_values(const Invocation *invocation, const char *name) {
        json_t *values = json_array();
        for (const GivenOption *given = invocation->options; given->name; given++)
                if (streq(given->name, name))
                        json_array_append_new(values, json_string(given->value));
        return values;
}
