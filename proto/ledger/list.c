/* A ledger's tree, as the list of changes that a user sees. */
#include <search.h>
#include <string.h>

#include "proto/ledger/ledger-private.h"

static bool walk_enter(Walk *walk, const Node *node) {
        for (; node; node = TAILQ_NEXT(node, link)) {
                size_t length = strlen(node->name);
                if (walk->length + length + 2 > sizeof walk->path) {
                        walk->skipped = true;
                        continue;
                }
                if (walk->length > 0)
                        walk->path[walk->length++] = '/';
                memcpy(walk->path + walk->length, node->name, length + 1);
                walk->length += length;
                walk->node = node;
                return true;
        }
        return false;
}

bool walk_next(const Ledger *ledger, Walk *walk, bool descend) {
        const Node *node = walk->node ?: &ledger->root;
        if (descend && walk_enter(walk, TAILQ_FIRST(&node->children)))
                return true;
        for (; node->parent; node = node->parent) {
                walk->length -= MIN(walk->length, strlen(node->name) + 1);
                if (walk_enter(walk, TAILQ_NEXT(node, link)))
                        return true;
        }
        return false;
}

static int text_compare(const void *a, const void *b) {
        return strcmp(a, b);
}

static void keep(void *borrowed) {
}

static bool is_renamed(const Node *node) {
        return node->origin && !(node->flags & NODE_NEW);
}

/* `whole`: no row will follow for what is in it. */
static const char *change_of(const Node *node, bool whole) {
        if (is_renamed(node))
                return "renamed";
        if (!whole && (node->flags & NODE_FOLDER || !node->flags))
                return NULL;
        if (node->flags & NODE_GONE)
                return "deleted";
        return (node->flags & (NODE_NEW | NODE_EXISTED)) == NODE_NEW ? "added" : "modified";
}

void ledger_list(const Ledger *ledger, bool (*each)(const LedgerChange *change, void *userdata), void *userdata) {
        void *renamed = NULL;
        for (Walk walk = { 0 }; walk_next(ledger, &walk, true);)
                if (is_renamed(walk.node))
                        must(tsearch(walk.node->origin, &renamed, text_compare));

        bool whole = false;
        for (Walk walk = { 0 }; walk_next(ledger, &walk, !whole);) {
                const Node *node = walk.node;
                bool leaf = TAILQ_EMPTY(&node->children);
                whole = leaf || streq(node->name, ".git");
                LedgerChange change = {
                        .change = change_of(node, whole),
                        .path = walk.path,
                        .from = is_renamed(node) ? node->origin : NULL,
                        .folder = node->flags & NODE_FOLDER || (!leaf && !node->flags),
                };
                if (node->flags & NODE_GONE && tfind(walk.path, &renamed, text_compare))
                        continue;
                if (change.change && !each(&change, userdata))
                        break;
        }
        tdestroy(renamed, keep);
}
