/* What the ledger's files share. */
#pragma once

#include <limits.h>

#include "proto/ledger/ledger.h"

typedef struct Node Node;
struct Node {
        Node *parent;
        TAILQ_HEAD(, Node) children;
        TAILQ_ENTRY(Node) link;
        char *name;
        char *origin; /* if the sandbox moved it here */
        int64_t moved_ns;
        unsigned flags;
};

typedef struct Fact {
        char *key, *value;
        size_t size;
} Fact;

struct Ledger {
        Node root;
        void *nodes, *marks, *facts; /* for tsearch(), which no choice of names slows down */
        size_t n_nodes, n_marks, n_facts, bytes;
        bool incomplete;

        int fd;
        uint64_t generation, end, compact_at;
};

/* A walk needs no recursion, since renames can make the tree as deep as it is large. Zero it first. */
typedef struct Walk {
        const Node *node;
        char path[PATH_MAX];
        size_t length;
        bool skipped; /* some path was too long */
} Walk;

bool walk_next(const Ledger *ledger, Walk *walk, bool descend);

void ledger_apply(Ledger *ledger, const LedgerRecord *record);
void ledger_clear(Ledger *ledger);
