/* What git ignores, by the rules that the host wrote. Where the sandbox has changed or removed a file of rules, the
 * ledger has the text that stood there before. libgit2 matches them, in a repository that exists only in memory: it
 * would read the present files from a real one. */
#include <event2/buffer.h>
#include <git2/sys/repository.h>
#include <search.h>
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"

#define FACT_RULES "ignore"
#define EXCLUDE_PATH ".git/info/exclude"
/* Only the host can change the rules that count, so they are read again after this long. */
#define FRESH_MS 250

typedef struct Scope Scope;
struct Scope {
        char *path; /* of a folder: "", or with a final slash */
        Scope *top; /* the top of its working tree, which holds the rules of all folders that have been seen */
        git_repository *rules;
        size_t n_rules;
        bool ignored;
};

struct Ignores {
        void *scopes; /* for tsearch() */
        uint64_t read_ms;
};

static int scope_compare(const void *a, const void *b) {
        return strcmp(((const Scope *)a)->path, ((const Scope *)b)->path);
}

static void scope_free(void *pointer) {
        Scope *scope = pointer;
        git_repository_free(scope->rules);
        free(scope->path);
        free(scope);
}

static char *hosts_text(const Journal *journal, const char *path) {
        struct stat st;
        scoped_free char *text = path_read(journal, path, LIMIT_IGNORE_BYTES, NULL, &st);
        return text && is_hosts(journal, path, &st) ? ptr_move(&text) : NULL;
}

void ignore_keep(Journal *journal, const char *path) {
        if (strcasecmp(path_name(path), ".gitignore") != 0 && !ends_with(path, EXCLUDE_PATH))
                return;
        scoped_free char *text = hosts_text(journal, path);
        if (text)
                fact_set(journal, FACT_RULES, path, text, strlen(text));
}

/* Writes a rule of the folder `below` the top as the same rule of the top. */
static void rule_add(struct evbuffer *rules, const char *below, const char *line) {
        if (*below) {
                const char *slash = strchr(line, '/');
                bool anchored = slash && slash[1 + strspn(slash + 1, " \r")];
                evbuffer_add_printf(rules, "%s/", *line == '!' ? "!" : "");
                for (const char *c = below; *c; c++)
                        evbuffer_add_printf(rules, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c == '\n' ? '?' : *c);
                evbuffer_add_printf(rules, "%s", anchored ? "" : "**/");
                line += *line == '!';
                line += *line == '/';
        }
        evbuffer_add_printf(rules, "%s\n", line);
}

static void rules_add(const Journal *journal, const Scope *scope, const char *name) {
        scoped_free char *path = xasprintf("%s%s", scope->path, name);
        scoped_free char *text = hosts_text(journal, path) ?: xstrdup(fact_get(journal, FACT_RULES, path, NULL));
        if (!text)
                return;

        Scope *top = scope->top;
        struct evbuffer *rules = must(evbuffer_new());
        for (char *rest = text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0), *line; (line = strsep(&rest, "\n"));)
                if (*line != '#' && line[strspn(line, " \r!/")] && ++top->n_rules <= LIMIT_IGNORE_RULES)
                        rule_add(rules, scope->path + strlen(top->path), line);
        evbuffer_add(rules, "", 1);
        if (git_ignore_add_rule(top->rules, (const char *)evbuffer_pullup(rules, -1)) < 0)
                top->n_rules = LIMIT_IGNORE_RULES + 1;
        evbuffer_free(rules);
}

static bool rules_match(const Scope *top, const char *path) {
        int ignored = 0;
        return top->n_rules <= LIMIT_IGNORE_RULES &&
               git_ignore_path_is_ignored(&ignored, top->rules, path + strlen(top->path)) == 0 && ignored;
}

static git_repository *rules_new(void) {
        git_repository *repository = NULL;
        git_config *settings = NULL;
        git_repository_new(&repository);
        git_config_new(&settings);
        git_repository_set_config(must(repository), must(settings));
        git_config_free(settings);
        /* libgit2 always ignores .git. Whether that one matters is not for these rules to say. */
        git_ignore_add_rule(repository, "!.gi[t]");
        return repository;
}

/* For the first `length` bytes of `path`. */
static Scope *scope_get(const Journal *journal, const Scope *parent, const char *path, size_t length) {
        scoped_free char *folder = must(strndup(path, length));
        Scope **found = tfind(&(Scope){ .path = folder }, &journal->ignores->scopes, scope_compare);
        if (found)
                return *found;

        struct stat st;
        scoped_free char *git = xasprintf("%s.git", folder);
        Scope *scope = xnew(Scope);
        scope->path = ptr_move(&folder);
        must(tsearch(scope, &journal->ignores->scopes, scope_compare));
        if (!parent || is_hosts_git(journal, git, &st)) {
                scope->top = scope;
                scope->rules = rules_new();
                rules_add(journal, scope, EXCLUDE_PATH);
        } else {
                scope->top = parent->top;
                scope->ignored = parent->ignored || rules_match(scope->top, scope->path);
        }
        if (!scope->ignored)
                rules_add(journal, scope, ".gitignore");
        return scope;
}

bool ignore_matches(Journal *journal, const char *path) {
        /* It may have missed a rename. */
        if (ledger_is_incomplete(journal->ledger))
                return false;
        if (!journal->ignores)
                journal->ignores = xnew(Ignores);
        if (now_monotonic_ms() > journal->ignores->read_ms + FRESH_MS) {
                tdestroy(ptr_move(&journal->ignores->scopes), scope_free);
                journal->ignores->read_ms = now_monotonic_ms();
        }

        const Scope *scope = scope_get(journal, NULL, path, 0);
        for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
                scope = scope_get(journal, scope, path, slash + 1 - path);
        return scope->ignored || rules_match(scope->top, path);
}
