/* What a name gives away. */
#include <fnmatch.h>
#include <string.h>

#include "client/personal/encoding.h"
#include "client/personal/strip.h"

#define NAME_BYTES_MAX 256

/* Each matches the end of a path, or a folder on it. */
/* clang-format off */
static const char *const credential_paths[] = {
        /* Agents. */
        ".claude.json", ".claude.json.*", ".credentials.json", "auth.json", "*_creds.json", "google_accounts.json",
        "mcp.json", ".mcp.json", "mcp-*.json", "mcp_*.json", ".mcp-auth", "github-copilot", "history.jsonl",
        /* Keys and stores. */
        ".ssh", ".gnupg", ".password-store", "keyrings", "kwalletd", ".pki", ".mozilla", "id_rsa", "id_dsa", "id_ecdsa*",
        "id_ed25519*", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "*.keytab", "age/keys.txt",
        /* Clouds. */
        ".aws", ".azure", ".kube", "kubeconfig", "gcloud", ".terraform.d", ".terraformrc", ".vault-token", ".s3cfg",
        ".boto", "rclone.conf",
        /* Forges, registries and databases. */
        ".netrc", "_netrc", ".authinfo*", ".git-credentials", "gh/hosts.yml", "glab-cli", ".config/hub", ".npmrc",
        ".pypirc", ".docker/config.json", ".dockercfg", ".m2/settings*.xml", ".pgpass", ".my.cnf", ".mylogin.cnf",
        /* By convention. */
        "credentials", ".credentials", "credentials.json", "credentials.toml", "credentials.y*ml", "token", ".token",
        "token.json", "tokens.json", "secrets", ".secrets", "secrets.json", "secrets.y*ml", ".env", ".env.*", "*.env",
        ".*_history", "fish_history",
        NULL,
};

static const char *const secret_endings[] = {
        "token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey", "privatekey",
        "subscriptionkey", "credential", "credentials", "authorization", "cookie", NULL,
};
/* clang-format on */

/* Too common in other spellings: `env_key`, `sort_key`. */
static const char *const variable_endings[] = { "_KEY", "_PAT", "_PASS", "_PWD", "_AUTH", "_auth", NULL };

bool path_holds_credentials(const char *path) {
        if (ends_with(path, ".example") || ends_with(path, ".sample"))
                return false;
        for (const char *tail = path; tail; tail = strchr(tail, '/')) {
                tail += *tail == '/';
                for (const char *const *pattern = credential_paths; *pattern; pattern++)
                        if (fnmatch(*pattern, tail, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
                                return true;
        }
        return false;
}

static bool has_ending(const char *text, const char *const *endings) {
        for (; *endings; endings++)
                if (ends_with(text, *endings))
                        return true;
        return false;
}

bool name_is_secret(const char *name, size_t length) {
        if (length > NAME_BYTES_MAX)
                return false;
        scoped_free char *folded = folded_copy(name, length), *exact = must(strndup(name, length));
        /* API_KEY_2 and GH_TOKEN_WORK. */
        bool variable = !strpbrk(exact, "abcdefghijklmnopqrstuvwxyz") && !ends_with(exact, "_FILE") &&
                        (strstr(exact, "_TOKEN_") || strstr(exact, "API_KEY_") || strstr(exact, "SECRET_"));
        return variable || has_ending(folded, secret_endings) || has_ending(exact, variable_endings);
}

bool name_is_mcp(const char *name, size_t length) {
        scoped_free char *folded = folded_copy(name, length);
        return !memchr(name, '/', length) &&
               (streq(folded, "mcp") ||
                has_ending(folded, (const char *[]){ "mcpservers", "mcpjsonservers", "mcpservercommand", NULL }));
}
