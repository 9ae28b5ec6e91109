#include "daemon/core/secret-catalogue.h"

#include <string.h>

#define RANDOM_MIN 24
#define LENGTH_DEFAULT 40
#define LENGTH_MAX 200

typedef struct Known {
        const char *name;
        const char *prefix;
        const char *git_username;
        const char *hosts[4];
} Known;

static const Known known[] = {
        { "ANTHROPIC_API_KEY", "sk-ant-api03-", NULL, { "api.anthropic.com" } },
        { "CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-", NULL, { "api.anthropic.com" } },
        { "OPENAI_API_KEY", "sk-", NULL, { "api.openai.com" } },
        { "CODEX_API_KEY", "sk-", NULL, { "api.openai.com" } },
        { "CODEX_OAUTH_TOKEN", "", NULL, { "chatgpt.com" } },
        { "OPENCODE_API_KEY", "sk-", NULL, { "opencode.ai" } },
        { "DEEPSEEK_API_KEY", "sk-", NULL, { "api.deepseek.com" } },
        { "OPENROUTER_API_KEY", "sk-or-v1-", NULL, { "openrouter.ai" } },
        { "GEMINI_API_KEY", "AIza", NULL, { "generativelanguage.googleapis.com" } },
        { "GOOGLE_GENERATIVE_AI_API_KEY", "AIza", NULL, { "generativelanguage.googleapis.com" } },
        { "GH_TOKEN", "ghp_", "x-access-token", { "github.com", "api.github.com", "uploads.github.com" } },
        { "GITHUB_TOKEN", "ghp_", "x-access-token", { "github.com", "api.github.com", "uploads.github.com" } },
        { "GITLAB_TOKEN", "glpat-", "oauth2", { "gitlab.com" } },
        { "BITBUCKET_TOKEN", "", "x-token-auth", { "bitbucket.org", "api.bitbucket.org" } },
        { "NPM_TOKEN", "npm_", NULL, { "*.npmjs.org" } },
        { AWS_SECRET_KEY, "", NULL, { "*.amazonaws.com" } },
};

/* Where one begins another, the longer comes first. */
static const char *const prefixes[] = {
        "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-or-v1-", "sk-proj-", "sk-",  "github_pat_", "ghp_",
        "gho_",          "ghs_",          "ghu_",    "glpat-",    "npm_",     "AIza", "hf_",         "xoxb-",
};

static const Known *known_find(const char *name) {
        for (size_t i = 0; i < N_ELEMENTS(known); i++)
                if (streq(known[i].name, name))
                        return &known[i];
        return NULL;
}

json_t *secret_known_hosts(const char *name) {
        const Known *entry = known_find(secret_principal_name(name));
        json_t *hosts = json_array();
        for (size_t i = 0; entry && entry->hosts[i]; i++)
                json_array_append_new(hosts, json_string(entry->hosts[i]));
        return hosts;
}

const char *secret_git_username(const char *name) {
        const Known *entry = known_find(name);
        if (entry)
                return entry->git_username;
        /* A private registry may live on a forge, whose git must keep the forge's own token. */
        return starts_with(name, "NPM_TOKEN_") ? NULL : "oauth2";
}

bool secret_is_aws(const char *name) {
        return streq(name, AWS_SECRET_KEY) || streq(name, AWS_KEY_ID) || streq(name, AWS_SESSION_TOKEN);
}

const char *secret_principal_name(const char *name) {
        return secret_is_aws(name) ? AWS_SECRET_KEY : name;
}

static char *random_text(const char *prefix, size_t length) {
        size_t kept = strlen(prefix);
        char *text = xcalloc(length + 1, 1);
        random_hex(stpcpy(text, prefix), length - kept + 1);
        return text;
}

char *placeholder_new(const char *name, const char *value) {
        if (secret_is_aws(name)) {
                char *key_id = random_text("AKIA", 20);
                for (char *c = key_id; *c; c++)
                        if (*c >= 'a')
                                *c = (char)(*c - 'a' + 'A');
                return key_id;
        }

        const Known *entry = known_find(name);
        const char *prefix = entry ? entry->prefix : "";
        for (size_t i = N_ELEMENTS(prefixes); value && i-- > 0;)
                if (starts_with(value, prefixes[i]))
                        prefix = prefixes[i];
        size_t length = value ? MIN(strlen(value), LENGTH_MAX) : LENGTH_DEFAULT;
        return random_text(prefix, MAX(length, strlen(prefix) + RANDOM_MIN));
}

void placeholder_export(const char *name, const char *placeholder, json_t *env) {
        /* The gate signs again, so the key that the guest signs with only has to look right. */
        if (secret_is_aws(name))
                json_object_update_new(
                        env, json_pack("{ss ss+}", AWS_KEY_ID, placeholder, AWS_SECRET_KEY, placeholder, placeholder));
        else
                json_object_set_new(env, name, json_string(placeholder));
}
