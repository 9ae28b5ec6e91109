/* `sbxctl help complete -- WORD...`: what the last word of a command line may become. The scripts of all three shells
 * call it. The first line of the answer is "files" or "folders", which the shell then lists itself, or "words". Each
 * further line is a word, a tab and a description. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/help/help.h"
#include "client/remote/remote.h"
#include "proto/text.h"

/* A shell waits for the answer, and must not hang with sbxd. */
#define ANSWER_SECONDS 3
/* None of these means anything to a shell, which may insert a word as it is. */
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@._-"

typedef struct Completion {
        const Invocation *invocation;
        char **words; /* the finished ones */
        size_t n_words;
        const char *lead;  /* "--option=" if the last word begins so, else "" */
        const char *begun; /* the rest of that word */
        json_t *candidates;
        SlotPaths paths;
} Completion;

/* Stands for the unfinished word, to see what the parser takes it for. */
static char cursor[] = "cursor";

static bool is_at_command(const Completion *completion, size_t position) {
        scoped_free char **words = xcalloc(position + 1, sizeof(char *));
        memcpy(words, completion->words, position * sizeof(char *));
        Invocation line = { 0 };
        bool is = invocation_read(&line, words, &(Error){ 0 }) == 0 && !line.command;
        invocation_clear(&line);
        return is;
}

/* The first words of all commands, or the second words of those in `group`. */
static void add_commands(Completion *completion, const char *group) {
        scoped_free char *start = group ? xasprintf("%s ", group) : xstrdup("");
        for (const CommandFamily *family = command_families; family->title; family++)
                for (const Command *command = family->commands; command->name; command++) {
                        if ((command->flags & COMMAND_INTERNAL) || !starts_with(command->name, start))
                                continue;
                        const char *name = command->name + strlen(start);
                        scoped_free char *word = must(strndup(name, strcspn(name, " ")));
                        json_object_set_new(completion->candidates, word,
                                            json_string(streq(word, name) ? command->summary : family->title));
                }
}

static const Option *option_table(const Command *command, size_t index) {
        return index == 0 ? global_options : command ? command->options[index - 1] : NULL;
}

static void add_options(Completion *completion, const Command *command) {
        for (size_t i = 0; i <= COMMAND_OPTION_TABLES; i++)
                for (const Option *option = option_table(command, i); option && option->name; option++) {
                        scoped_free char *word = xasprintf("--%s", option->name);
                        json_object_set_new(completion->candidates, word, json_string(option->help));
                }
}

/* The option that has taken the cursor for its value, or NULL. */
static const Option *option_at_cursor(const Invocation *line) {
        const char *name = line->host == cursor ? "host" : NULL;
        for (const GivenOption *given = line->options; given->name; given++)
                if (given->value == cursor)
                        name = given->name;

        const Option *found = NULL;
        for (size_t i = 0; i <= COMMAND_OPTION_TABLES; i++)
                for (const Option *option = option_table(line->command, i); option && option->name; option++)
                        if (streq(option->name, name))
                                found = option;
        return found;
}

static void give_up(int number) {
        _exit(EXIT_FAILURE);
}

static void add_values(Completion *completion, const Slot *slot) {
        completion->paths = slot_paths(slot);
        /* A Tab must not begin a login to a server. */
        if (remote_host() || (slot->line->host && *slot->line->host))
                return;

        const char *socket = option_value(slot->line, "socket");
        scoped(link_free) Link *link = link_new(socket ? socket : completion->invocation->socket);
        signal(SIGALRM, give_up);
        alarm(ANSWER_SECONDS);
        slot_add_names(slot, link, completion->candidates);
        alarm(0);
}

static void add_operands(Completion *completion, const Invocation *line) {
        size_t index = line->n_operands - 1;
        scoped_free char *value = synopsis_operand(line->command, index);
        if (streq(value, "COMMAND"))
                add_commands(completion, index > 0 ? line->operands[0] : NULL);
        else if (value)
                add_values(completion, &(Slot){ line, NULL, value });
}

static bool options_have_ended(const Completion *completion) {
        for (size_t i = 0; i < completion->n_words; i++)
                if (streq(completion->words[i], "--"))
                        return true;
        return false;
}

static void complete(Completion *completion) {
        size_t count = completion->n_words;
        if (count > 0 && is_at_command(completion, count - 1))
                add_commands(completion, completion->words[count - 1]);

        Invocation line = { 0 };
        completion->words[count] = cursor;
        bool parsed = invocation_read(&line, completion->words, &(Error){ 0 }) == 0;
        const Option *option = parsed ? option_at_cursor(&line) : NULL;
        bool at_command = is_at_command(completion, count);
        bool at_operand = parsed && line.n_operands > 0 && line.operands[line.n_operands - 1] == cursor;
        bool at_guest_command = parsed && line.words && line.words[0] == cursor;

        if (option)
                add_values(completion, &(Slot){ &line, option->name, option->value });
        else if (*completion->lead)
                json_object_clear(completion->candidates);
        else if (*completion->begun == '-' && !options_have_ended(completion) &&
                 (at_command || at_operand || at_guest_command))
                add_options(completion, line.command);
        else if (at_command)
                add_commands(completion, NULL);
        else if (at_operand)
                add_operands(completion, &line);
        invocation_clear(&line);
}

static void print_answer(const Completion *completion) {
        puts(completion->paths == SLOT_FILES ? "files" : completion->paths == SLOT_FOLDERS ? "folders" : "words");
        const char *word;
        json_t *description;
        json_object_foreach(completion->candidates, word, description) {
                if (!*word || word[strspn(word, PLAIN_CHARACTERS)] || !starts_with(word, completion->begun))
                        continue;
                scoped_free char *escaped = text_escape(json_string_value(description));
                printf("%s%s\t%s\n", completion->lead, word, escaped);
        }
}

int command_complete(Invocation *invocation, Error *error) {
        if (!invocation->words)
                return error_usage(error, NULL, "there is no word to complete");
        size_t count = 0;
        while (invocation->words[count + 1])
                count++;
        scoped_free char **words = xcalloc(count + 3, sizeof(char *));
        memcpy(words, invocation->words, count * sizeof(char *));

        const char *last = invocation->words[count], *equals = starts_with(last, "--") ? strchr(last, '=') : NULL;
        scoped_free char *option = equals ? must(strndup(last, (size_t)(equals - last))) : NULL;
        scoped_free char *lead = option ? xasprintf("%s=", option) : xstrdup("");
        if (option)
                words[count++] = option;

        json_auto_t *candidates = json_object();
        Completion completion = { invocation, words, count, lead, last + strlen(lead), candidates };
        complete(&completion);
        print_answer(&completion);
        return 0;
}
