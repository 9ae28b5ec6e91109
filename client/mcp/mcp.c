#include "client/mcp/mcp.h"

#include <string.h>

#include "client/mcp/commands.h"
#include "client/print.h"

#define DESCRIPTION_COLUMNS 70

static const char *const decisions[] = { "allow", "deny", "ask" };

void policy_from_options(const Invocation *invocation, json_t *params) {
        for (size_t i = 0; i < N_ELEMENTS(decisions); i++)
                if (option_given(invocation, decisions[i]))
                        json_object_set_new(params, decisions[i], option_values(invocation, decisions[i]));
}

char *server_text(const json_t *server) {
        const json_t *command = json_object_get(server, "command");
        json_auto_t *words = json_array();
        for (size_t i = 0; i < json_array_size(command); i++) {
                scoped_free char *word = shell_quote(json_string_value(json_array_get(command, i)));
                json_array_append_new(words, json_string(word));
        }
        return json_is_array(command) ? texts_join(words, " ") : xstrdup(text_of(server, "url"));
}

/* Such as "allow a,b; deny c". Empty for no lists. */
static char *policy_text(const json_t *policy) {
        json_auto_t *parts = json_array();
        for (size_t i = 0; i < N_ELEMENTS(decisions); i++) {
                scoped_free char *names = texts_join(json_object_get(policy, decisions[i]), ",");
                if (*names)
                        json_array_append_new(parts, json_sprintf("%s %s", decisions[i], names));
        }
        return texts_join(parts, "; ");
}

static void add_server_row(json_t *table, const json_t *server, bool for_sandbox) {
        scoped_free char *shared = policy_text(server), *what = server_text(server);
        scoped_free char *own = for_sandbox ? policy_text(json_object_get(server, "sandbox_policy"))
                                            : texts_join(json_object_get(server, "sandboxes"), ",");
        table_add(table, text_of(server, "name"), json_get_bool(server, "connected") ? "yes" : "no", *own ? own : "-",
                  *shared ? shared : "ask", what, NULL);
}

static int command_mcp_ls(Invocation *invocation, Error *error) {
        json_auto_t *servers = NULL, *table = json_array();
        int r = link_call(invocation->link, "mcp.list", json_pack("{ss*}", "sandbox", invocation->sandbox), &servers,
                          error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(servers, false);
                return 0;
        }

        size_t i;
        json_t *server;
        table_add(table, "NAME", "CONNECTED", invocation->sandbox ? "TOOLS HERE" : "ENABLED FOR", "TOOLS", "SERVER",
                  NULL);
        json_array_foreach(servers, i, server)
                add_server_row(table, server, invocation->sandbox);
        table_print(table, "", true);
        json_array_foreach(servers, i, server)
                if (*text_of(server, "problem"))
                        say("%s: %s", text_of(server, "name"), text_of(server, "problem"));
        return 0;
}

static void add_tool_row(json_t *table, const json_t *tool) {
        const char *whole = text_of(tool, "description");
        whole += strspn(whole, " \t\r\n");
        int length = (int)MIN(strcspn(whole, "\r\n"), DESCRIPTION_COLUMNS);
        while ((whole[length] & 0xc0) == 0x80)
                length--;
        scoped_free char *line = xasprintf("%.*s%s", length, whole, whole[length] ? "..." : "");
        table_add(table, text_of(tool, "name"),
                  json_is_false(json_object_get(tool, "offered")) ? "not offered" : text_of(tool, "decision"), line,
                  NULL);
}

static int command_mcp_tools(Invocation *invocation, Error *error) {
        json_auto_t *tools = NULL, *table = json_array();
        int r = link_call(invocation->link, "mcp.tools", json_pack("{ss}", "name", invocation->operands[0]), &tools,
                          error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(tools, false);
                return 0;
        }

        table_add(table, "TOOL", "DECISION", "DESCRIPTION", NULL);
        for (size_t i = 0; i < json_array_size(tools); i++)
                add_tool_row(table, json_array_get(tools, i));
        table_print(table, "", true);
        return 0;
}

static int command_mcp_rm(Invocation *invocation, Error *error) {
        int r = link_call(invocation->link, "mcp.remove", json_pack("{ss}", "name", invocation->operands[0]), NULL,
                          error);
        if (r == 0)
                say("Removed the MCP server %s, with its tokens.", invocation->operands[0]);
        return r;
}

static int command_mcp_enable(Invocation *invocation, Error *error) {
        json_auto_t *server = NULL;
        json_t *params = json_pack("{ss ss}", "sandbox", invocation->sandbox, "name", invocation->operands[1]);
        policy_from_options(invocation, params);
        int r = link_call(invocation->link, "mcp.enable", params, &server, error);
        if (r < 0)
                return r;

        scoped_free char *own = policy_text(json_object_get(server, "sandbox_policy")), *shared = policy_text(server);
        say("%s has the tools of %s.", invocation->sandbox, text_of(server, "name"));
        if (*own)
                say("For this sandbox: %s.", own);
        if (*shared)
                say("For every sandbox: %s.", shared);
        say("You are asked about each call of %s tool.", *own || *shared ? "any other" : "a");
        if (*text_of(server, "problem"))
                say("It is not connected yet: %s", text_of(server, "problem"));
        return 0;
}

static int command_mcp_disable(Invocation *invocation, Error *error) {
        json_t *params = json_pack("{ss ss}", "sandbox", invocation->sandbox, "name", invocation->operands[1]);
        int r = link_call(invocation->link, "mcp.disable", params, NULL, error);
        if (r == 0)
                say("%s no longer has the tools of %s.", invocation->sandbox, invocation->operands[1]);
        return r;
}

static const Option policy_options[] = {
        { "allow", 0, "TOOL", "A tool that is called without asking: a name or a glob. May be repeated." },
        { "deny", 0, "TOOL", "A tool that is neither shown nor called." },
        { "ask", 0, "TOOL", "A tool that you are asked about, as are those in no list." },
        { 0 },
};

static const Option add_options[] = {
        { "url", 0, "URL", "A Streamable HTTP server, in place of a command." },
        { "env", 0, "NAME[=VALUE]", "A variable for the command. Without a value, that is read from the input." },
        { "secret", 0, "SECRET", "The command gets this secret's real value, as the variable SECRET." },
        { "header", 0, "NAME[=SECRET]", "A header for the URL, with that secret's value or one read from the input." },
        { "oauth", 0, NULL, "The server needs `sbxctl mcp login`." },
        { 0 },
};

static const Option import_options[] = {
        { "file", 0, "PATH", "Read this file, such as a project's .mcp.json. You are shown it first." },
        { "only", 0, "SERVER", "Take only this server. May be repeated." },
        { "replace", 0, NULL, "Replace servers of the same name." },
        { "dry-run", 0, NULL, "Only say what would be added." },
        { 0 },
};

static const Option login_options[] = {
        { "paste", 0, NULL, "Open no browser: print the address, and read the answer from the input." },
        { "scope", 0, "SCOPE", "What to ask for. Default: what the server names." },
        { "client-id", 0, "ID", "A client that you have registered with the issuer. Default: register one." },
        { "client-secret", 0, NULL, "Read that client's secret from the input." },
        { "port", 0, "PORT", "The browser returns to http://127.0.0.1:PORT/callback. Default: a free one." },
        { 0 },
};

/* clang-format off */
const Command mcp_commands[] = {
        { "mcp add", command_mcp_add, "SERVER [OPTIONS] (--url URL | -- COMMAND...)", 1, 1, COMMAND_TAKES_WORDS,
          { add_options, policy_options },
          "Add an MCP server, whose tools sandboxes can use without its tokens.",
          "A command runs on the host as you, in an empty folder, so no sandbox may be able to write what it runs. A\n"
          "value from the input is typed at a hidden prompt, or piped in, one a line. A server of the same name is\n"
          "replaced." },
        { "mcp import", command_mcp_import, "[AGENT] [--file PATH] [--only SERVER]... [--replace] [--dry-run]", 0, 1, 0,
          { import_options },
          "Add the MCP servers that your agents have on this host.",
          "AGENT is claude, codex, gemini or opencode. Default: all of them. Their own settings are not changed." },
        { "mcp login", command_mcp_login, "SERVER [--paste] [--scope SCOPE] [--client-id ID] [--port PORT]", 1, 1, 0,
          { login_options },
          "Sign in to a remote MCP server. The tokens stay on the host." },
        { "mcp ls", command_mcp_ls, "[NAME] [--json]", 0, 1, COMMAND_NAMES_SANDBOX, { json_options },
          "List your MCP servers, or those of one sandbox." },
        { "mcp tools", command_mcp_tools, "SERVER [--json]", 1, 1, 0, { json_options },
          "Start or reach an MCP server, and list its tools." },
        { "mcp enable", command_mcp_enable, "NAME SERVER [--allow TOOL]... [--deny TOOL]... [--ask TOOL]...", 2, 2,
          COMMAND_NAMES_SANDBOX, { policy_options },
          "Give a sandbox the tools of an MCP server.",
          "The lists are this sandbox's own. Run it again to move a tool into another." },
        { "mcp disable", command_mcp_disable, "NAME SERVER", 2, 2, COMMAND_NAMES_SANDBOX, { NULL },
          "Take an MCP server from a sandbox." },
        { "mcp rm", command_mcp_rm, "SERVER", 1, 1, 0, { NULL },
          "Remove an MCP server, with its tokens." },
        { 0 },
};
/* clang-format on */
