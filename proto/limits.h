/* Every limit that a user or a guest can meet. docs/limits.md is made from this table. */
#pragma once

#include "proto/limits/agents.h"
#include "proto/limits/catalogue.h"
#include "proto/limits/copy.h"
#include "proto/limits/dashboard.h"
#include "proto/limits/gateway.h"
#include "proto/limits/guard.h"
#include "proto/limits/guarding.h"
#include "proto/limits/images.h"
#include "proto/limits/journal.h"
#include "proto/limits/machine.h"
#include "proto/limits/mcp.h"
#include "proto/limits/monitor.h"
#include "proto/limits/notify.h"
#include "proto/limits/personal.h"
#include "proto/limits/ports.h"
#include "proto/limits/power.h"
#include "proto/limits/protect.h"
#include "proto/limits/remote.h"
#include "proto/limits/servers.h"
#include "proto/limits/snapshots.h"
#include "proto/limits/system.h"

/* name, value, what it bounds and what happens beyond it */
#define BASE_LIMITS(X)                                                                                                        \
        X(MESSAGE_BYTES, 1 << 20, "One protocol message. A longer one gets an error, and the connection closes.")             \
        X(MESSAGE_DEPTH, 64, "Nesting in a message. Deeper is an error.")                                                     \
        X(BATCH_CALLS, 64, "Calls in one batch. A larger batch is refused whole.")                                            \
        X(CALLS_PER_CONNECTION, 128, "Unanswered calls on one connection. Further calls are refused.")                        \
        X(CALLS_PER_USER, 1024, "Unanswered calls of one user. Further calls are refused.")                                   \
        X(CONNECTIONS_PER_USER, 1024, "Connections of one user. A further one gets an error and is closed.")                  \
        X(UNREAD_EVENT_BYTES, 1 << 20, "Notifications that a client has not read. It is then disconnected.")                  \
        X(BUFFERED_BYTES, 64 << 20,                                                                                           \
          "A user's unfinished and unread messages. The connection with the most is closed.")                                 \
        X(CALL_BYTES, 64 << 20,                                                                                               \
          "Memory of the parameters of a user's unanswered calls. Further large ones are refused.")                           \
        X(NAME_BYTES, 63, "The name of a sandbox.")                                                                           \
        X(LABEL_BYTES, 200, "The label of a sandbox.")                                                                        \
        X(PATH_BYTES, 4095, "A path.")                                                                                        \
        X(ENV_NAME_BYTES, 255, "The name of an environment variable.")                                                        \
        X(ENV_VARIABLES, 256, "Variables of a sandbox, and of a session.")                                                    \
        X(ENV_BYTES, 128 << 10, "All the variables of a sandbox together, as JSON.")                                          \
        X(COMMAND_WORDS, 4096, "Words in a command.")                                                                         \
        X(COMMAND_BYTES, 512 << 10, "A command and its environment together, as JSON.")                                       \
        X(SANDBOXES_PER_USER, 1000, "Stored sandboxes of one user.")                                                          \
        X(GRANTS, 56, "Folders of one sandbox, with its workspace.")                                                          \
        X(SESSIONS, 64, "Running sessions in one sandbox.")                                                                   \
        X(SESSIONS_KEPT, 64, "Ended sessions whose status and output are kept, in one sandbox. The oldest go first.")         \
        X(SESSION_OUTPUT_BYTES, 1 << 20, "Output kept for each session. The oldest goes first.")                              \
        X(ATTACHMENTS, 128, "Clients attached to one sandbox.")                                                               \
        X(CHANNEL_STREAMS, 256, "Streams that each end may have open on the channel to a guest.")                             \
        X(FRAME_BYTES, 64 << 10, "The payload of one stream frame. A longer one closes the stream.")                          \
        X(REQUESTS, 16, "Waiting requests of one sandbox. Further ones are denied.")                                          \
        X(REQUEST_WAITERS, 16, "Callers that wait on one merged request. Further ones are denied.")                           \
        X(REQUESTS_PER_MINUTE, 60, "Requests that one sandbox may make, on average. Further ones are denied.")                \
        X(REASON_BYTES, 1000, "The reason that an agent gives for a request.")                                                \
        X(AGENT_CALLERS, 64, "sbx-agent commands that wait in one guest. A further one fails.")                               \
        X(GUEST_CALLS_PER_SECOND, 100, "Messages from a guest that reach sbxd. Further ones are refused or wait.")            \
        X(GUEST_QUESTIONS, 100, "Unanswered calls of one guest. Further ones are refused.")                                   \
        X(GUEST_MESSAGE_BYTES, 256 << 10, "One message from a guest. A longer one closes its channel.")                       \
        X(GATE_MEMORY_BYTES, 1 << 30, "Memory of a gate. Beyond it the gate ends, and sbxd starts another.")                  \
        X(TERMINAL_STRING_BYTES, 128 << 10, "A clipboard write or link sent to a terminal. A longer one is dropped.")         \
        X(TYPEAHEAD_BYTES, 4 << 20, "Keys that a session has not read. Further ones wait 10 s, then are dropped.")            \
        X(RULES, 2000, "Network rules of one sandbox, and a user's rules for all their sandboxes.")                           \
        X(RULE_BYTES, 300, "A network rule, and each of its paths.")                                                          \
        X(RULE_PARTS, 16, "Methods of one rule, and its paths.")                                                              \
        X(RULES_BYTES, 512 << 10, "All the rules that apply to a sandbox, as JSON. Beyond it the sandbox is offline.")        \
        X(DENIALS, 200, "Remembered denials of one sandbox. The oldest go first.")                                            \
        X(CONNECTIONS_PER_SECOND, 10000, "New connections that sbxd decides on for one sandbox. Further ones wait.")          \
        X(AUDIT_ROWS_PER_SECOND, 20,                                                                                          \
          "Connections and uses of secrets that get a row each, on average. Beyond it, equal ones share a row with a count.") \
        X(HELD_CONNECTIONS, 32, "Connections of one sandbox that wait for the user. Further ones are refused.")               \
        X(HTTP_HEAD_BYTES, 64 << 10, "The headers of an HTTP message. More end its connection.")                              \
        X(HTTP_FIELDS, 256, "Headers in an HTTP message. More end its connection.")                                           \
        X(HTTP_HEAD_SECONDS, 30, "Opening TLS, and a request's headers. A slower one ends its connection.")                   \
        X(HTTP_HELD_BYTES, 256 << 20, "HTTP bodies in a gate's memory. A large holder that adds more is ended.")              \
        X(HTTP2_STREAMS, 100, "Open streams on one HTTP/2 connection. Further ones are refused.")                             \
        X(HTTP2_RESETS, 500, "Unanswered streams reset in 10 s on one HTTP/2 connection. More end it.")                       \
        X(HTTP2_IDLE_FRAMES, 10000, "HTTP/2 frames in a row, in 10 s, that carry nothing. More end the connection.")          \
        X(NETWORK_CONNECTIONS, 1024, "Open network connections of one sandbox. A further one is reset.")                      \
        X(CONNECTS_IN_FLIGHT, 64, "Connections of one sandbox that are being decided or dialled. Further ones wait.")         \
        X(NAMES, 65000, "Names that a guest looks up, until it stops. The last 15000 must match a rule.")                     \
        X(GREETING_BYTES, 32 << 10, "A TLS ClientHello, with its records. A longer one ends the connection.")                 \
        X(GREETING_SECONDS, 10, "A pause in a ClientHello, first HTTP line or DNS query. It ends the connection.")            \
        X(UNRECORDED_EVENTS, 1024, "A gate's events that await the audit log. Connections and requests then wait.")           \
        X(SECRETS, 200, "Secrets of one user.")                                                                               \
        X(SANDBOX_SECRETS, 32, "Secrets of one sandbox.")                                                                     \
        X(SECRET_HOSTS, 16, "Hosts of one secret.")                                                                           \
        X(SECRET_BYTES, 16 << 10, "The value of a secret, and its command.")                                                  \
        X(SWAPPED_HEADERS, 4, "Headers of one request that hold a placeholder. A request with more is refused.")              \
        X(SIGNED_BODY_BYTES, 64 << 20, "The body of an AWS request that does not state its hash. More is refused.")           \
        X(UNMASKED_BYTES, 5, "A secret this short is not masked in responses, where it would occur by chance.")               \
        X(SECRET_FETCH_SECONDS, 60, "A secret's command, or the refresh of a token. It is then stopped.")                     \
        X(DIAL_SECONDS, 30, "Resolving a name and connecting to it, through a proxy too. It then fails.")                     \
        X(DIAL_ADDRESSES, 32, "Addresses of one name that are tried.")                                                        \
        X(BROKER_JOBS, 2048, "Dials, commands and relayed connections of one user. Further ones fail.")                       \
        X(DENY_RULES, 1000, "The administrator's deny rules.")                                                                \
        X(TRUST_BYTES, 400 << 10, "All trusted CAs together, as PEM. With more, sbxd does not start or reload.")              \
        X(AUDIT_PAGE_ROWS, 1000, "Rows in one answer of audit.list.")                                                         \
        X(IMAGE_BUILD_MINUTES, 120, "The build of an image. It is then stopped.")                                             \
        X(CA_FILE_BYTES, 4 << 20, "A file of CA certificates.")                                                               \
        X(SETTINGS_DEPTH, 32, "Nesting in a settings file.")                                                                  \
        X(SETTINGS_VALUES, 20000, "Values in a settings file, with those that aliases repeat.")                               \
        X(SETTINGS_BYTES, 256 << 10, "A settings file.")

/* clang-format off */
#define LIMITS(X) \
        BASE_LIMITS(X) \
        SYSTEM_LIMITS(X) \
        AGENT_LIMITS(X) \
        CATALOGUE_LIMITS(X) \
        IMAGE_LIMITS(X) \
        MACHINE_LIMITS(X) \
        MCP_LIMITS(X) \
        GATEWAY_LIMITS(X) \
        SERVER_LIMITS(X) \
        DASHBOARD_LIMITS(X) \
        NOTIFY_LIMITS(X) \
        GUARD_LIMITS(X) \
        PROTECT_LIMITS(X) \
        GUARDING_LIMITS(X) \
        JOURNAL_LIMITS(X) \
        COPY_LIMITS(X) \
        MONITOR_LIMITS(X) \
        PORT_LIMITS(X) \
        SNAPSHOT_LIMITS(X) \
        POWER_LIMITS(X) \
        REMOTE_LIMITS(X) \
        PERSONAL_LIMITS(X)
/* clang-format on */

enum {
#define LIMIT_CONSTANT(name, value, description) LIMIT_##name = (value),
        LIMITS(LIMIT_CONSTANT)
#undef LIMIT_CONSTANT
};
