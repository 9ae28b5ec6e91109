/* Rows of the table in proto/limits.h. */
#pragma once

#define AGENT_LIMITS(X)                                                                                     \
        X(SANDBOX_AGENTS, 16, "Agents of one sandbox.")                                                     \
        X(AGENT_DEFINITION_BYTES, 16 << 10, "The definition of an agent, as JSON.")                         \
        X(AGENT_LIST_ITEMS, 64, "Entries of each list in the definition of an agent.")                      \
        X(AGENT_PINS, 64, "Agents that the administrator pins to a gateway.")                               \
        X(SETUP_ITEMS, 256, "Tools of one sandbox, its packages, its caches, and its patterns of `local`.") \
        X(SETUP_ITEM_BYTES, 255, "One of those.")                                                           \
        X(SETUP_SCRIPT_BYTES, 64 << 10, "A set-up script.")
