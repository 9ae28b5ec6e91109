/* `sbxctl mcp add`. The server will start in an empty folder and without the user's PATH, so both are applied here. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lookup.h"
#include "client/mcp/commands.h"
#include "client/mcp/entry.h"
#include "client/personal/encoding.h"
#include "client/print.h"
#include "client/secret-input.h"

#define INPUT_HINT "Type each value at its prompt, or pipe them in, one a line."

static bool is_file(const char *path) {
        struct stat status;
        return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

int program_resolve(json_t *command, Error *error) {
        scoped_free char *path = NULL;
        int r = far_find_program(json_string_value(json_array_get(command, 0)), &path, error);
        return r < 0 ? r : json_array_set_new(command, 0, json_string(path));
}

static bool names_a_path(const char *word, bool is_program) {
        if (*word == '/')
                return false;
        return is_program ? strchr(word, '/') != NULL
                          : word_is_relative_path(word) || (strpbrk(word, "./") && is_file(word));
}

static int command_read(char **words, json_t *params, Error *error) {
        json_t *command = json_array();
        json_object_set_new(params, "command", command);
        for (char **word = words; *word; word++) {
                scoped_free char *path = NULL;
                int r = names_a_path(*word, word == words) ? far_path(SIDE_SERVER, *word, &path, error) : 0;
                if (r < 0)
                        return r;
                json_array_append_new(command, json_string(path ? path : *word));
        }
        return program_resolve(command, error);
}

/* A pipe is read once, and gives a line for each value. */
typedef struct Input {
        char *text;
        const char *rest;
} Input;

static void input_clear(Input *input) {
        free(ptr_move(&input->text));
}

static int input_next(Input *input, const char *name, char **value, Error *error) {
        if (!input->text || isatty(STDIN_FILENO)) {
                scoped_free char *prompt = xasprintf("Value of %s", name);
                input_clear(input);
                int r = secret_input_read(prompt, &input->text, error);
                if (r < 0)
                        return r;
                input->rest = skip_byte_order_mark(input->text);
        }
        size_t length = strcspn(input->rest, "\n");
        *value = trimmed_copy(input->rest, length);
        input->rest += length + (input->rest[length] == '\n');
        return **value ? 0 : error_set(error, EINVAL, INPUT_HINT, "the value of %s is empty", name);
}

static int variable_read(const char *given, Input *input, json_t *params, Error *error) {
        const char *equals = strchr(given, '=');
        scoped_free char *name = must(strndup(given, strcspn(given, "="))),
                         *value = equals ? xstrdup(equals + 1) : NULL;
        if (!env_name_is_valid(name))
                return error_usage(error, NULL,
                                   "--env: a name has only letters, digits and '_', and starts with no digit");
        if (!value)
                json_array_append_new(json_object_get(params, "masked"), json_string(name));
        int r = value ? 0 : input_next(input, name, &value, error);
        return r < 0 ? r : json_object_set_new(json_object_get(params, "env"), name, json_string(value));
}

static int header_read(const char *given, Input *input, json_t *params, Error *error) {
        scoped_free char *name = must(strndup(given, strcspn(given, "=: "))), *value = NULL;
        const char *rest = given + strlen(name);
        /* It is not quoted: it is probably the value. */
        if (*rest && (*rest != '=' || !env_name_is_valid(rest + 1)))
                return error_usage(error, "Write --header NAME to type or pipe it in, or --header NAME=SECRET.",
                                   "a header's value is never taken from the command line");
        if (*rest && json_object_get(params, "header"))
                return error_usage(error, NULL, "only one --header can name a secret");
        if (*rest)
                return json_object_set_new(params, "header", json_pack("{ss ss}", "name", name, "secret", rest + 1));

        int r = input_next(input, name, &value, error);
        if (r < 0)
                return r;
        bool bare = strcasecmp(name, "Authorization") == 0 && !strchr(value, ' ');
        return json_object_set_new(json_object_get(params, "headers"), name,
                                   json_sprintf("%s%s", bare ? "Bearer " : "", value));
}

static int values_read(const Invocation *invocation, json_t *params, Error *error) {
        __attribute__((cleanup(input_clear))) Input input = { 0 };
        int r = 0;
        for (const GivenOption *given = invocation->options; given->name && r == 0; given++)
                if (streq(given->name, "env"))
                        r = variable_read(given->value, &input, params, error);
                else if (streq(given->name, "header"))
                        r = header_read(given->value, &input, params, error);
        if (r == 0 && input.text && input.rest[strspn(input.rest, " \t\r\n")])
                return error_set(error, EINVAL, INPUT_HINT, "the input has more lines than there are values");
        return r;
}

static int check_usage(const Invocation *invocation, Error *error) {
        static const char *const for_command[] = { "env", "secret" }, *const for_url[] = { "header", "oauth" };
        bool remote = option_given(invocation, "url");
        if (remote == (invocation->words != NULL))
                return error_usage(error, NULL, "give either --url URL, or a command after --");
        if (!remote && strstr(invocation->words[0], "://"))
                return error_usage(error, "Put --url before it.", "a URL is not a command");
        for (size_t i = 0; i < N_ELEMENTS(for_url); i++) {
                const char *other = remote ? for_command[i] : for_url[i];
                if (option_given(invocation, other))
                        return error_usage(error, NULL, "--%s is for %s", other, remote ? "a command" : "--url");
        }
        return 0;
}

static void say_added(const json_t *server) {
        const char *name = text_of(server, "name");
        scoped_free char *what = server_text(server), *users = texts_join(json_object_get(server, "sandboxes"), ", ");
        say("Added the MCP server %s: %s", name, what);
        if (*text_of(server, "problem"))
                say("It is not connected yet: %s", text_of(server, "problem"));
        if (*users)
                say("It is enabled for %s.", users);
        else
                say("Try it with `sbxctl mcp tools %s`. Give it to a sandbox with `sbxctl mcp enable NAME %s`.", name,
                    name);
}

int command_mcp_add(Invocation *invocation, Error *error) {
        json_auto_t *server = NULL;
        json_auto_t *params = json_pack("{ss ss* sb so s{} s[] s{}}", "name", invocation->operands[0], "url",
                                        option_value(invocation, "url"), "oauth", option_given(invocation, "oauth"),
                                        "secrets", option_values(invocation, "secret"), "env", "masked", "headers");
        policy_from_options(invocation, params);
        int r = check_usage(invocation, error);
        if (r == 0 && invocation->words)
                r = command_read(invocation->words, params, error);
        if (r == 0)
                r = link_connect(invocation->link, error);
        if (r == 0)
                r = values_read(invocation, params, error);
        if (r == 0)
                r = link_call(invocation->link, "mcp.add", json_incref(params), &server, error);
        if (r == 0)
                say_added(server);
        return r;
}
