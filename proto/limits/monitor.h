/* Rows of the table in proto/limits.h. */
#pragma once

#define MONITOR_LIMITS(X)                                                                                          \
        X(MONITOR_RULES, 32, "Rules of the monitor.")                                                              \
        X(MONITOR_TRIGGERS, 16, "Entries under `when` in one rule of the monitor.")                                \
        X(MONITOR_TARGETS, 256, "Different targets that a rule counts, or lets pass. The oldest pass goes first.") \
        X(MONITOR_TARGET_BYTES, 300, "A target that the monitor remembers. A longer one loses its start.")         \
        X(MONITOR_CHAIN_TARGETS, 6, "Targets of each kind of event in a chain. The oldest goes first.")            \
        X(MONITOR_ALLOWANCE_BYTES, 64 << 10, "Counted bytes that a gate may send before it asks sbxd again.")      \
        X(MONITOR_PASS_SECONDS, 600,                                                                               \
          "How long an approval lets uploads to a host pass, or a call wait for its retry.")                       \
        X(MONITOR_SWEEP_SECONDS, 10, "The pause that ends a run of deletions which the user has approved.")        \
        X(MONITOR_CALLS, 64, "Destructive requests that await the monitor in one gate. Further ones get a 503.")   \
        X(MONITOR_REMOTES, 16, "Hosts and ports that count as a workspace's own remotes.")                         \
        X(MONITOR_GIT_CONFIG_BYTES, 256 << 10,                                                                     \
          "The start of a workspace's git settings that is searched for remotes.")                                 \
        X(MONITOR_WORKSPACES, 10000, "Workspaces of one user whose remotes are noted. Further ones have none.")
