#include "guest-agent/commands.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/call.h"
#include "guest-agent/mcp/mcp.h"
#include "guest-agent/status.h"
#include "proto/limits.h"
#include "proto/log.h"
#include "proto/path.h"
#include "proto/rpc.h"
#include "proto/rule.h"

#define EXIT_USAGE 2

enum {
        OPTION_HELP = 'h',
        OPTION_RW = 256,
        OPTION_REASON,
        OPTION_JSON
};

typedef struct Arguments {
        const char *operand, *reason;
        bool writable, json, help;
} Arguments;

typedef struct Command {
        const char *name;
        const char *operand; /* NULL if it takes none */
        const char *options_usage, *summary;
        struct option options[4];
        int (*run)(const Arguments *arguments);
} Command;

static int report(const Error *error) {
        log_error("%s", error->message);
        if (error->hint[0])
                log_info("%s", error->hint);
        return EXIT_FAILURE;
}

#define usage_error(...) (log_error(__VA_ARGS__), log_info("See `sbx-agent --help`."), EXIT_USAGE)

static int run_request_folder(const Arguments *arguments) {
        Error error;
        scoped_free char *cwd = getcwd(NULL, 0);
        if (!arguments->operand[0])
                return usage_error("the path is empty");
        if (!cwd && arguments->operand[0] != '/')
                return usage_error("the current folder is gone, so the path must be absolute");
        scoped_free char *path = path_absolute(cwd, arguments->operand);
        const char *reason = arguments->reason ? arguments->reason : "";
        if (!text_is_utf8(path) || !text_is_utf8(reason))
                return usage_error("the path and the reason must be valid UTF-8");
        if (strlen(path) > LIMIT_PATH_BYTES)
                return usage_error("the path is longer than %d bytes", LIMIT_PATH_BYTES);
        if (strlen(reason) > LIMIT_REASON_BYTES)
                return usage_error("the reason is longer than %d bytes", LIMIT_REASON_BYTES);

        json_t *params =
                json_pack("{ss sb ss*}", "path", path, "writable", arguments->writable, "reason", arguments->reason);
        scoped(fclose) FILE *connection = call_send("folder.request", params, &error);
        if (!connection)
                return report(&error);
        log_info("waiting for the user to approve %s (%s); Ctrl-C withdraws the request", path,
                 access_name(arguments->writable));

        json_auto_t *answer = NULL;
        if (call_receive(connection, &answer, &error) < 0)
                return report(&error);
        if (!json_get_bool(answer, "granted")) {
                log_info("%s was not granted", path);
                return EXIT_FAILURE;
        }
        const char *granted = json_get_string(answer, "path");
        scoped_free char *shown = text_escape(granted ? granted : path);
        printf("Granted: %s (%s)\n", shown, access_name(json_get_bool(answer, "writable")));
        return EXIT_SUCCESS;
}

static int run_request_network(const Arguments *arguments) {
        Error error;
        HostPattern pattern;
        const char *rule = arguments->operand, *reason = arguments->reason ? arguments->reason : "";
        if (!text_is_utf8(reason))
                return usage_error("the reason must be valid UTF-8");
        if (strlen(reason) > LIMIT_REASON_BYTES)
                return usage_error("the reason is longer than %d bytes", LIMIT_REASON_BYTES);
        /* Only the host knows which presets there are. */
        if (!(rule[0] == '@' && name_is_valid(rule + 1)) && host_pattern_parse(rule, &pattern, &error) < 0) {
                report(&error);
                return EXIT_USAGE;
        }

        scoped(fclose) FILE *connection =
                call_send("network.request", json_pack("{ss ss*}", "rule", rule, "reason", arguments->reason), &error);
        if (!connection)
                return report(&error);
        log_info("waiting for the user to allow %s; Ctrl-C withdraws the request", rule);

        json_auto_t *answer = NULL;
        if (call_receive(connection, &answer, &error) < 0)
                return report(&error);
        if (!json_get_bool(answer, "granted")) {
                log_info("%s was not granted", rule);
                return EXIT_FAILURE;
        }
        printf("Granted: %s\n", rule);
        return EXIT_SUCCESS;
}

static int run_status(const Arguments *arguments) {
        Error error;
        json_auto_t *status = NULL;
        scoped(fclose) FILE *connection = call_send("sandbox.status", json_object(), &error);
        if (!connection || call_receive(connection, &status, &error) < 0)
                return report(&error);

        if (arguments->json) {
                json_dumpf(status, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
                putchar('\n');
        } else {
                status_print(status);
        }
        return EXIT_SUCCESS;
}

static int run_mcp(const Arguments *arguments) {
        return mcp_main();
}

static const Command commands[] = {
        { "request-folder",
          "PATH",
          "[--rw] [--reason TEXT]",
          "Asks the user for a folder of the host, read-only unless --rw is given, and waits.\n"
          "      Exits 0 once the folder is mounted at the same path, and 1 if it is not granted.",
          { { "rw", no_argument, NULL, OPTION_RW },
            { "reason", required_argument, NULL, OPTION_REASON },
            { "help", no_argument, NULL, OPTION_HELP } },
          run_request_folder },
        { "request-network",
          "RULE",
          "[--reason TEXT]",
          "Asks the user to allow HOST, HOST:PORT, *.DOMAIN or a preset such as @npm, and waits.\n"
          "      Exits 0 once it is allowed, and 1 if it is not granted.",
          { { "reason", required_argument, NULL, OPTION_REASON }, { "help", no_argument, NULL, OPTION_HELP } },
          run_request_network },
        { "status",
          NULL,
          "[--json]",
          "Shows this sandbox's folders, network rules and secrets' names, the requests that are waiting,\n"
          "      and what was refused lately, with the command by which the user can allow it.",
          { { "json", no_argument, NULL, OPTION_JSON }, { "help", no_argument, NULL, OPTION_HELP } },
          run_status },
        { "mcp",
          NULL,
          "",
          "Offers these commands to an agent as tools: an MCP server on standard input and output.",
          { { "help", no_argument, NULL, OPTION_HELP } },
          run_mcp },
};

static void help_print(FILE *out) {
        fputs("Usage: sbx-agent COMMAND\n\nAsks the host for more, from inside a sandbox.\n\n", out);
        for (const Command *command = commands; command < commands + N_ELEMENTS(commands); command++)
                fprintf(out, "  %s %s%s%s\n      %s\n", command->name, command->operand ? command->operand : "",
                        command->operand ? " " : "", command->options_usage, command->summary);
}

/* Returns 0 or EXIT_USAGE. argv[0] is the command's name. */
static int arguments_parse(const Command *command, int argc, char **argv, Arguments *arguments) {
        for (int option; (option = getopt_long(argc, argv, ":h", command->options, NULL)) >= 0;)
                if (option == OPTION_RW)
                        arguments->writable = true;
                else if (option == OPTION_REASON)
                        arguments->reason = optarg;
                else if (option == OPTION_JSON)
                        arguments->json = true;
                else if (option == OPTION_HELP)
                        arguments->help = true;
                else if (option == ':')
                        return usage_error("%s needs a value", argv[optind - 1]);
                else if (optopt > 0 && optopt < OPTION_RW)
                        return usage_error("%s has no option -%c", command->name, optopt);
                else
                        return usage_error("%s has no option %s", command->name, argv[optind - 1]);

        if (command->operand && optind < argc)
                arguments->operand = argv[optind++];
        if (command->operand && !arguments->operand && !arguments->help)
                return usage_error("%s needs a %s", command->name, command->operand);
        return optind < argc ? usage_error("unexpected argument '%s'", argv[optind]) : 0;
}

static int command_run(const Command *command, int argc, char **argv) {
        Arguments arguments = { 0 };
        int status = arguments_parse(command, argc, argv, &arguments);
        if (status != 0)
                return status;
        if (!arguments.help)
                return command->run(&arguments);
        help_print(stdout);
        return EXIT_SUCCESS;
}

int commands_run(int argc, char **argv) {
        if (argc < 2 || streq(argv[1], "--help") || streq(argv[1], "-h") || streq(argv[1], "help")) {
                help_print(argc < 2 ? stderr : stdout);
                return argc < 2 ? EXIT_USAGE : EXIT_SUCCESS;
        }
        if (streq(argv[1], "--version")) {
                puts("sbx-agent " SBX_VERSION);
                return EXIT_SUCCESS;
        }

        const char *names[N_ELEMENTS(commands) + 1] = { 0 };
        for (size_t i = 0; i < N_ELEMENTS(commands); i++) {
                names[i] = commands[i].name;
                if (streq(argv[1], names[i]))
                        return command_run(&commands[i], argc - 1, argv + 1);
        }
        const char *meant = text_suggest(argv[1], names);
        return meant ? usage_error("no command '%s'; did you mean '%s'?", argv[1], meant)
                     : usage_error("no command '%s'", argv[1]);
}
