/* A ledger in memory, and what each record does to it. */
#include <search.h>
#include <string.h>

#include "proto/ledger/ledger-private.h"
#include "proto/limits.h"

static int order(uint64_t a, uint64_t b) {
        return (a > b) - (a < b);
}

static int node_compare(const void *left, const void *right) {
        const Node *a = left, *b = right;
        return a->parent == b->parent ? strcmp(a->name, b->name) : order((uintptr_t)a->parent, (uintptr_t)b->parent);
}

static int mark_compare(const void *left, const void *right) {
        const LedgerMark *a = left, *b = right;
        return a->inode == b->inode ? order(a->device, b->device) : order(a->inode, b->inode);
}

static int fact_compare(const void *left, const void *right) {
        return strcmp(((const Fact *)left)->key, ((const Fact *)right)->key);
}

static void *find(const void *key, void *const *tree, int (*compare)(const void *, const void *)) {
        void **found = tfind(key, tree, compare);
        return found ? *found : NULL;
}

static bool has_room(Ledger *ledger, size_t count, size_t bytes) {
        bool room = count < LIMIT_LEDGER_ENTRIES && ledger->bytes + bytes < LIMIT_LEDGER_BYTES / 2;
        ledger->incomplete |= !room;
        return room;
}

/* Takes the next name off *path, which becomes NULL after the last. */
static bool name_take(const char **path, char name[NAME_MAX + 1]) {
        size_t length = strcspn(*path, "/");
        if (length == 0 || length > NAME_MAX)
                return false;
        *(char *)mempcpy(name, *path, length) = 0;
        *path = (*path)[length] ? *path + length + 1 : NULL;
        return true;
}

static Node *node_child(const Ledger *ledger, const Node *parent, char *name) {
        return find(&(Node){ .parent = (Node *)parent, .name = name }, &ledger->nodes, node_compare);
}

static Node *node_find(const Ledger *ledger, const char *path) {
        Node *node = (Node *)&ledger->root;
        char name[NAME_MAX + 1];
        while (node && path)
                node = name_take(&path, name) ? node_child(ledger, node, name) : NULL;
        return node;
}

static void node_attach(Ledger *ledger, Node *node, Node *parent) {
        node->parent = parent;
        TAILQ_INSERT_TAIL(&parent->children, node, link);
        must(tsearch(node, &ledger->nodes, node_compare));
}

static void node_detach(Ledger *ledger, Node *node) {
        tdelete(node, &ledger->nodes, node_compare);
        TAILQ_REMOVE(&node->parent->children, node, link);
}

static Node *node_make(Ledger *ledger, const char *path) {
        Node *node = &ledger->root;
        char name[NAME_MAX + 1];
        while (path) {
                if (!name_take(&path, name))
                        return NULL;
                Node *child = node_child(ledger, node, name);
                if (!child) {
                        if (!has_room(ledger, ledger->n_nodes, 0))
                                return NULL;
                        child = xnew(Node);
                        child->name = xstrdup(name);
                        TAILQ_INIT(&child->children);
                        node_attach(ledger, child, node);
                        ledger->n_nodes++;
                }
                node = child;
        }
        return node;
}

static void node_set_origin(Ledger *ledger, Node *node, const char *origin, int64_t time_ns) {
        ledger->bytes -= node->origin ? strlen(node->origin) : 0;
        free(ptr_move(&node->origin));
        if (!origin || !has_room(ledger, 0, strlen(origin)))
                return;
        if (strlen(origin) >= PATH_MAX) {
                ledger->incomplete = true;
                return;
        }
        ledger->bytes += strlen(origin);
        node->origin = xstrdup(origin);
        node->moved_ns = time_ns;
}

/* Returns its parent. */
static Node *leaf_free(Ledger *ledger, Node *leaf) {
        Node *parent = leaf->parent;
        node_detach(ledger, leaf);
        node_set_origin(ledger, leaf, NULL, 0);
        free(leaf->name);
        free(leaf);
        ledger->n_nodes--;
        return parent;
}

static void node_empty(Ledger *ledger, Node *top) {
        Node *node = top;
        while (node != top || !TAILQ_EMPTY(&top->children))
                node = TAILQ_EMPTY(&node->children) ? leaf_free(ledger, node) : TAILQ_FIRST(&node->children);
}

/* Frees the node and its parents for as long as they say nothing. */
static void node_prune(Ledger *ledger, Node *node) {
        while (node->parent && !(node->flags & ~NODE_FOLDER) && !node->origin && TAILQ_EMPTY(&node->children))
                node = leaf_free(ledger, node);
}

/* Whether the place held something before the sandbox came. `occupied`: whether it holds something now. */
static unsigned node_existed(const Node *node, bool occupied) {
        if (node->flags & (NODE_NEW | NODE_GONE) || node->origin)
                return node->flags & NODE_EXISTED;
        return occupied ? NODE_EXISTED : 0;
}

static void apply_create(Ledger *ledger, Node *node, unsigned folder) {
        /* A folder that comes back keeps the files that were deleted from it. */
        if (!(node->flags & NODE_GONE))
                node_empty(ledger, node);
        node->flags = NODE_NEW | folder | node_existed(node, false);
        node_set_origin(ledger, node, NULL, 0);
}

static void apply_remove(Ledger *ledger, Node *node, unsigned folder) {
        bool existed = node_existed(node, true);
        if (!existed || node->origin)
                node_empty(ledger, node);
        node->flags = existed ? NODE_GONE | NODE_EXISTED | folder : 0;
        node_set_origin(ledger, node, NULL, 0);
        node_prune(ledger, node);
}

static bool node_within(const Node *node, const Node *folder) {
        while (node && node != folder)
                node = node->parent;
        return node;
}

static char *origin_or_same(const Ledger *ledger, const char *path) {
        return ledger_origin(ledger, path, NULL) ?: xstrdup(path);
}

static void apply_rename(Ledger *ledger, Node *source, const LedgerRecord *record) {
        Node *target = node_make(ledger, record->other), *child;
        if (!target || node_within(source, target) || node_within(target, source))
                return;

        scoped_free char *origin = origin_or_same(ledger, record->path);
        unsigned folder = record->flags & NODE_FOLDER;
        target->flags = node_existed(target, record->flags & NODE_EXISTED) | folder |
                        (source->flags & (NODE_NEW | NODE_WRITTEN));
        node_set_origin(ledger, target, NULL, 0);
        scoped_free char *place = origin_or_same(ledger, record->other);
        if (!(record->flags & NODE_OWN && source->flags & NODE_NEW) && !streq(origin, place))
                node_set_origin(ledger, target, origin, record->time_ns);
        else if (!(target->flags & NODE_NEW))
                target->flags &= ~NODE_EXISTED; /* it is back where it was */

        node_empty(ledger, target);
        while ((child = TAILQ_FIRST(&source->children))) {
                node_detach(ledger, child);
                node_attach(ledger, child, target);
        }
        apply_remove(ledger, source, folder);
        node_prune(ledger, target);
}

static void apply_link(Ledger *ledger, const LedgerRecord *record) {
        scoped_free char *origin = origin_or_same(ledger, record->path);
        Node *node = node_make(ledger, record->other);
        if (!node)
                return;
        apply_create(ledger, node, 0);
        node_set_origin(ledger, node, origin, record->time_ns);
}

static void apply_mark(Ledger *ledger, const LedgerMark *wanted) {
        LedgerMark *mark = find(wanted, &ledger->marks, mark_compare);
        if (wanted->flags & MARK_CLEAR) {
                if (!mark)
                        return;
                tdelete(mark, &ledger->marks, mark_compare);
                free(mark);
                ledger->n_marks--;
        } else if (mark) {
                *mark = *wanted;
        } else if (has_room(ledger, ledger->n_marks, 0)) {
                mark = xnew(LedgerMark);
                *mark = *wanted;
                must(tsearch(mark, &ledger->marks, mark_compare));
                ledger->n_marks++;
        }
}

static void apply_fact(Ledger *ledger, const LedgerRecord *record) {
        Fact *fact = find(&(Fact){ .key = (char *)record->path }, &ledger->facts, fact_compare);
        if (!has_room(ledger, ledger->n_facts, strlen(record->path) + record->other_size))
                return;
        if (!fact) {
                fact = xnew(Fact);
                fact->key = xstrdup(record->path);
                must(tsearch(fact, &ledger->facts, fact_compare));
                ledger->n_facts++;
                ledger->bytes += strlen(fact->key);
        }
        ledger->bytes += record->other_size - fact->size;
        free(fact->value);
        fact->size = record->other_size;
        fact->value = xcalloc(1, fact->size + 1);
        if (fact->size > 0)
                memcpy(fact->value, record->other, fact->size);
}

void ledger_apply(Ledger *ledger, const LedgerRecord *record) {
        if (record->mark.flags)
                apply_mark(ledger, &record->mark);
        if (record->step == LEDGER_FACT)
                apply_fact(ledger, record);
        if (record->step == LEDGER_LINK)
                apply_link(ledger, record);
        if (record->step == LEDGER_MARK || record->step == LEDGER_FACT || record->step == LEDGER_LINK)
                return;

        Node *node = node_make(ledger, record->path);
        if (!node)
                return;
        switch (record->step) {
        case LEDGER_CREATE:
                apply_create(ledger, node, record->flags & NODE_FOLDER);
                break;
        case LEDGER_WRITE:
                node->flags =
                        (node->flags & NODE_GONE ? 0 : node->flags) | NODE_WRITTEN | (record->flags & NODE_FOLDER);
                break;
        case LEDGER_REMOVE:
                apply_remove(ledger, node, record->flags & NODE_FOLDER);
                break;
        case LEDGER_RENAME:
                apply_rename(ledger, node, record);
                break;
        default:
                node->flags = record->flags;
                node_set_origin(ledger, node, record->other_size > 0 ? record->other : NULL, record->time_ns);
        }
}

static void fact_free(void *pointer) {
        Fact *fact = pointer;
        free(fact->key);
        free(fact->value);
        free(fact);
}

void ledger_clear(Ledger *ledger) {
        node_empty(ledger, &ledger->root);
        tdestroy(ptr_move(&ledger->marks), free);
        tdestroy(ptr_move(&ledger->facts), fact_free);
        ledger->n_marks = ledger->n_facts = ledger->bytes = 0;
}

bool ledger_is_incomplete(const Ledger *ledger) {
        return ledger->incomplete;
}

const LedgerMark *ledger_mark(const Ledger *ledger, uint64_t device, uint64_t inode) {
        return find(&(LedgerMark){ .device = device, .inode = inode }, &ledger->marks, mark_compare);
}

const char *ledger_fact(const Ledger *ledger, const char *key, size_t *size) {
        const Fact *fact = find(&(Fact){ .key = (char *)key }, &ledger->facts, fact_compare);
        if (size)
                *size = fact ? fact->size : 0;
        return fact ? fact->value : NULL;
}

unsigned ledger_flags(const Ledger *ledger, const char *path) {
        const Node *node = node_find(ledger, path);
        return node ? node->flags : 0;
}

char *ledger_origin(const Ledger *ledger, const char *path, int64_t *moved_ns) {
        const Node *node = &ledger->root, *moved = NULL;
        const char *rest = NULL;
        char name[NAME_MAX + 1];
        while (path && name_take(&path, name) && (node = node_child(ledger, node, name)))
                if (node->origin) {
                        moved = node;
                        rest = path;
                }
        if (!moved)
                return NULL;
        if (moved_ns)
                *moved_ns = moved->moved_ns;
        return rest ? xasprintf("%s/%s", moved->origin, rest) : xstrdup(moved->origin);
}
