/* The inode table: the files that the kernel has been told of, and the names under which they were last seen. It holds
 * no descriptor and makes no system call. The host changes the folder at will, so a name here is only a hint, and
 * whoever uses it checks where it leads. */
#pragma once

#include "daemon/guard/guard.h"
#include "proto/limits.h"

#define PATH_SIZE (LIMIT_GUARD_PATH_BYTES + 1)

typedef struct Node Node;
typedef struct Handle Handle;

/* A member of a hash table. */
typedef struct Slot {
        struct Slot *next;
        uint32_t hash;
} Slot;

typedef struct Table {
        Slot **buckets;
        size_t size, count;
} Table;

typedef struct Name {
        Slot slot;
        LIST_ENTRY(Name) link;
        Node *folder, *node;
        char text[];
} Name;

struct Node {
        Slot slot;
        LIST_HEAD(, Name) names; /* the latest first; a folder has at most one */
        LIST_HEAD(, Handle) handles;
        uint64_t lookups, children;

        struct stat status; /* as last seen */
        struct timespec born;
        /* The inode number that is shown. virtiofsd knows files by it, and the host uses a number again as soon as its
         * file is gone, so it differs from the real one, above bit 31, while another node has that. */
        ino_t number;
        bool gone; /* a file with the same identity is another file */

        uint64_t cached_until_ms; /* until then the kernel may take a name to lead here without asking */
        bool waking;              /* see proto/guard.h */
        int watch;                /* inotify's number, or 0 */
        Slot watch_slot;
};

typedef struct Nodes {
        Table by_inode, by_name;
        Node *root;
        uint32_t last_variant;
        uint64_t seed;
        void (*freeing)(Node *node, void *userdata);
        void *userdata;
} Nodes;

void table_add(Table *table, Slot *slot, uint32_t hash);
void table_remove(Table *table, Slot *slot);
/* The chain in which slots with this hash are, among others. */
Slot *table_chain(const Table *table, uint32_t hash);

void nodes_init(Nodes *nodes, const GuardEntry *root);
bool node_is(const Node *node, const GuardEntry *entry);
Node *nodes_find(const Nodes *nodes, const GuardEntry *entry);
Node *nodes_find_name(const Nodes *nodes, const Node *folder, const char *text);
/* Finds or makes the node of what `entry` says is in `folder`, and gives it that name. A new one has no lookups. */
int nodes_enter(Nodes *nodes, Node *folder, const GuardEntry *entry, Node **node);
void nodes_drop_name(Nodes *nodes, const Node *folder, const char *text);
/* Frees the node if nothing refers to it, and then its folders likewise. */
void nodes_collect(Nodes *nodes, Node *node);
/* The names directly in the root, and a NULL. */
char **nodes_top_names(const Nodes *nodes);

/* Writes the path of `text` in `folder`, or with NULL of the folder itself. -ESTALE if that has no name any more. */
int nodes_path(const Nodes *nodes, const Node *folder, const char *text, char path[PATH_SIZE]);
