/* The stdio transport: one message a line. Both descriptors stay blocking, since other processes may share them. A
 * client that does not read thus holds the server up, and no output piles up. */
#include "guest-agent/mcp/mcp.h"

#include <event2/buffer.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/mcp/gateway.h"
#include "guest-agent/mcp/tools.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/log.h"

#define PROGRESS_MS 10000
/* After the end of the input, for the answers to a script that has piped its calls in. */
#define LINGER_MS 2000

typedef struct Service {
        const McpOptions *options;
        McpServer *server;
        Uplink uplink;
        Tools *tools;
        Gateway *gateway;
        struct event *readable, *linger;
        struct evbuffer *line;
        bool skipping; /* the rest of a line that is too long */
        bool input_ended, done;
        int status;
} Service;

static void service_fail(Service *service, const char *action, int code) {
        /* A client that has gone is the usual end. */
        if (!service->done && code != EPIPE && code != ECONNRESET) {
                log_error("cannot %s: %s", action, strerror(code));
                service->status = EXIT_FAILURE;
        }
        service->done = true;
}

static void send_message(const json_t *message, void *userdata) {
        Service *service = userdata;
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT));
        size_t length = strlen(text);
        text[length] = '\n';
        int r = write_all(service->options->output, text, length + 1);
        if (r < 0)
                service_fail(service, "write to standard output", -r);
}

static void list_tools(McpCall *call, const char *cursor, void *userdata) {
        gateway_list(((const Service *)userdata)->gateway, call, cursor);
}

static void call_tool(McpCall *call, const char *name, const json_t *arguments, void *userdata) {
        const Service *service = userdata;
        if (!tools_call(service->tools, call, name, arguments))
                gateway_call(service->gateway, call, name, arguments);
}

static void line_add(Service *service, const char *text, size_t size) {
        if (service->skipping)
                return;
        if (evbuffer_get_length(service->line) + size <= LIMIT_MCP_MESSAGE_BYTES) {
                evbuffer_add(service->line, text, size);
                return;
        }
        scoped_free char *why = xasprintf("the message is longer than %d bytes", LIMIT_MCP_MESSAGE_BYTES);
        mcp_server_refuse(service->server, why);
        service->skipping = true;
}

static void line_end(Service *service) {
        size_t size = evbuffer_get_length(service->line);
        evbuffer_add(service->line, "", 1);
        const char *text = must(evbuffer_pullup(service->line, -1));
        if (!service->skipping && strspn(text, " \t\r") < size)
                mcp_server_receive(service->server, text, size);
        evbuffer_drain(service->line, size + 1);
        service->skipping = false;
}

static void input_end(Service *service) {
        line_end(service);
        service->input_ended = true;
        event_del(service->readable);
        timer_start(service->linger, LINGER_MS);
}

static void input_split(Service *service, const char *text, const char *end) {
        for (const char *newline; (newline = memchr(text, '\n', (size_t)(end - text))); text = newline + 1) {
                line_add(service, text, (size_t)(newline - text));
                line_end(service);
        }
        line_add(service, text, (size_t)(end - text));
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        char buffer[16 * KIB];
        ssize_t n = read(fd, buffer, sizeof(buffer));
        if (n > 0)
                input_split(userdata, buffer, buffer + n);
        else if (n == 0)
                input_end(userdata);
        else if (errno != EINTR && errno != EAGAIN)
                service_fail(userdata, "read standard input", errno);
}

static void on_lingered(evutil_socket_t fd, short what, void *userdata) {
        ((Service *)userdata)->done = true;
}

/* epoll refuses a file or /dev/null as the input. */
static struct event_base *loop_new(void) {
        struct event_config *config = must(event_config_new());
        event_config_require_features(config, EV_FEATURE_FDS);
        event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
        struct event_base *loop = must(event_base_new_with_config(config));
        event_config_free(config);
        return loop;
}

static bool service_is_over(const Service *service) {
        return service->done || (service->input_ended && !mcp_server_is_busy(service->server));
}

int mcp_serve(const McpOptions *options) {
        static const McpServerSpec spec = { "sbx", tools_instructions, send_message, list_tools, call_tool };
        struct event_base *loop = loop_new();
        Service service = { .options = options, .uplink = { loop, options->socket }, .line = must(evbuffer_new()) };
        service.server = mcp_server_new(&spec, &service);
        service.tools = tools_new(&service.uplink, options->progress_ms);
        service.gateway = gateway_new(&service.uplink, service.server, tools_describe());
        service.readable = must(event_new(loop, options->input, EV_READ | EV_PERSIST, on_readable, &service));
        service.linger = must(evtimer_new(loop, on_lingered, &service));
        event_add(service.readable, NULL);

        while (!service_is_over(&service))
                if (event_base_loop(loop, EVLOOP_ONCE) < 0)
                        service_fail(&service, "wait for input", errno);

        mcp_server_free(service.server);
        gateway_free(service.gateway);
        tools_free(service.tools);
        uplink_close(&service.uplink);
        event_free(service.readable);
        event_free(service.linger);
        evbuffer_free(service.line);
        event_base_free(loop);
        return service.status;
}

int mcp_main(void) {
        signal(SIGPIPE, SIG_IGN);
        if (isatty(STDIN_FILENO))
                log_info("this is an MCP server, for an agent to start; Ctrl-D ends it");
        return mcp_serve(&(McpOptions){ STDIN_FILENO, STDOUT_FILENO, AGENT_SOCKET, PROGRESS_MS });
}
