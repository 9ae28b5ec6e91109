/* Rows of the table in proto/limits.h. */
#pragma once

#define SYSTEM_LIMITS(X)                                                                                               \
        X(CPUS, 255, "Processors of one sandbox, whatever the settings allow.")                                        \
        X(MEMORY_GIB, 4096, "GiB of memory of one sandbox, likewise.")                                                 \
        X(DISK_GIB, 4096, "GiB of each of its disks, likewise.")                                                       \
        X(LEAST_MEMORY_BYTES, 256 << 20, "The least memory that a sandbox can have.")                                  \
        X(LEAST_DISK_GIB, 2, "The fewest GiB that each of its disks can have.")                                        \
        X(HOST_SPARE_BYTES, 16 << 20, "Free space under the state folder. With less, the host's disk counts as full.") \
        X(STATE_DIR_BYTES, 46, "The path of the state folder. With a longer one, sbxd does not start.")                \
        X(OWNER_GROUPS, 1024, "Groups of a user. With more, their connection is refused.")                             \
        X(URL_BYTES, 2048, "A URL in sbxd.yaml or of an MCP server, and each OAuth setting of a secret.")              \
        X(SETTINGS_LIST_ITEMS, 256, "Entries of `no_proxy` in sbxd.yaml, and of `ca_files`.")                          \
        X(CORE_PACKAGES, 1000, "The administrator's further packages in the core image.")                              \
        X(SETTINGS_REPEATED_BYTES, 1 << 20, "Text in a settings file, with what aliases repeat.")                      \
        X(BOOT_SECONDS, 180, "A guest's boot, until its agent answers. The start then fails.")                         \
        X(KVM_BOOT_SECONDS, 45, "The same under KVM, if emulation may be tried next.")                                 \
        X(SHUTDOWN_SECONDS, 90, "A guest's shutdown. Its VM is then ended.")                                           \
        X(GUEST_ANSWER_SECONDS, 60, "A guest's answer to a call that needs no long work. The call then fails.")        \
        X(GATE_POLICY_SECONDS, 15, "A gate's taking a new policy. A slower one is ended.")                             \
        X(RECONNECT_SECONDS, 60, "The wait of sbxctl for an sbxd that restarts. It then fails.")                       \
        X(ANSWER_BYTES, 64 << 20, "One answer of sbxd that sbxctl takes.")                                             \
        X(HELPER_LOG_BYTES, 256 << 10, "The log of a guest's console, or of a helper. The oldest goes first.")         \
        X(SHARE_FILES, 1000000, "Files that one folder's file server has open, or fewer if the host says so.")         \
        X(COMMAND_KEPT_BYTES, 1 << 10, "The start of a command that listings of sessions show.")                       \
        X(AUDIT_PAGE_BYTES, 256 << 10,                                                                                 \
          "Rows in one answer of audit.list, as JSON. The row that passes it is the last.")                            \
        X(AUDIT_COUNTS, 64,                                                                                            \
          "Different events of one sandbox that are counted in 5 s. Further ones lose their details.")                 \
        X(AUDIT_ARGUMENT_BYTES, 400, "The start of a tool call's arguments that the audit log keeps.")                 \
        X(CHANNEL_WINDOW_BYTES, 512 << 10, "Unread bytes of one stream of a channel. The sender then waits.")          \
        X(CHANNEL_HEADER_BYTES, 4 << 10, "The header of such a stream. A longer one closes the channel.")              \
        X(CHANNEL_PACKET_BYTES, 128 << 10, "The payload of a packet on a channel. A longer one closes it.")            \
        X(HANDSHAKE_BYTES, 16 << 20, "What a guest sends before its channel's handshake ends. More closes it.")        \
        X(TERMINAL_TITLE_BYTES, 1 << 10, "A window title that a guest sets. A longer one is dropped.")                 \
        X(TERMINAL_CONTROL_BYTES, 256, "A control sequence sent to a terminal. A longer one is dropped.")              \
        X(SCREEN_SIDE, 1000, "Rows of a session's screen that are drawn again at `attach`, and columns.")              \
        X(HTTP2_QUEUED_FRAMES, 2000, "HTTP/2 frames that the other end has not read. More end the connection.")        \
        X(PROXY_PIPELINE, 64, "Unanswered plain HTTP requests on one connection to a proxy. More end it.")             \
        X(OAUTH_ANSWER_BYTES, 256 << 10, "The answer to the refresh of a token. A larger one is an error.")            \
        X(COPY_PARENTS, 64, "Parents of a commit that `apply --branch` brings back.")
