/* The shape of an agent's definition. sbxd checks what it is sent with it, and sbxctl the user's catalogue. The table
 * only checks: pass no struct to decode into. A user's definition may lie over a built-in one, so no key is required.
 */
#pragma once

#include "proto/limits.h"
#include "proto/schema.h"

static const RpcField agent_word = { .type = RPC_STRING, .min = 1, .max = LIMIT_PATH_BYTES };
static const RpcField agent_rule = { .type = RPC_STRING, .min = 1, .max = LIMIT_RULE_BYTES };
static const RpcField agent_secret_hosts = {
        .type = RPC_LIST,
        .min = 1,
        .max = LIMIT_SECRET_HOSTS,
        .item = &agent_rule,
};

#define AGENT_LIST(name, description, each) \
        { name, RPC_LIST, RPC_OPTIONAL, 0, description, 0, LIMIT_AGENT_LIST_ITEMS, .item = &(each) }

static const RpcField agent_host_config_fields[] = {
        AGENT_LIST("copy", "Instructions and skills, under the home folder.", agent_word),
        AGENT_LIST("settings", "Settings files, which are copied without tokens and MCP servers.", agent_word),
        { 0 },
};

static const RpcField agent_definition_fields[] = {
        { "description", RPC_STRING, RPC_OPTIONAL, 0, "For listings.", 0, LIMIT_LABEL_BYTES },
        { "untested", RPC_BOOL, RPC_OPTIONAL, 0, "Nobody has run it in a sandbox." },
        AGENT_LIST("tools", "The toolsets that it needs.", agent_word),
        { "install", RPC_STRING, RPC_OPTIONAL, 0, "A shell script, run as root when the image is built." },
        AGENT_LIST("install_hosts", "Network rules for that script.", agent_rule),
        { "prepare", RPC_STRING, RPC_OPTIONAL, 0, "A shell script, run as the guest's user before each start." },
        AGENT_LIST("command", "The program and its arguments.", agent_word),
        { "secrets", RPC_MAP, RPC_OPTIONAL, 0, "Secrets, of which it needs one, each with its hosts.", 0,
          LIMIT_SANDBOX_SECRETS, .item = &agent_secret_hosts },
        AGENT_LIST("hosts", "Further network rules.", agent_rule),
        { "env", RPC_ENV, RPC_OPTIONAL, 0, "Variables for every session of its sandbox." },
        AGENT_LIST("gateway_env", "The variables that point it at another address.", agent_word),
        { "login", RPC_JSON, RPC_OPTIONAL, 0, "Its OAuth issuer, for `sbxctl login`." },
        { "host_config", RPC_OBJECT, RPC_OPTIONAL, 0, "What comes along from the host.",
          .fields = agent_host_config_fields },
        { 0 },
};
