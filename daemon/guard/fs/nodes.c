#include "daemon/guard/fs/nodes.h"

#include <string.h>

#define BUCKETS_MIN 1024
#define VARIANTS (1U << 20) /* keeps numbers exact in a double, which is how JavaScript holds them */

static void table_link(Table *table, Slot *slot) {
        Slot **bucket = &table->buckets[slot->hash % table->size];
        slot->next = *bucket;
        *bucket = slot;
}

static void table_grow(Table *table) {
        Table old = *table;
        table->size = MAX(2 * old.size, BUCKETS_MIN) + 1;
        table->buckets = xcalloc(table->size, sizeof(Slot *));
        for (size_t i = 0; i < old.size; i++) {
                for (Slot *slot = old.buckets[i], *next; slot; slot = next) {
                        next = slot->next;
                        table_link(table, slot);
                }
        }
        free(old.buckets);
}

void table_add(Table *table, Slot *slot, uint32_t hash) {
        if (table->count++ == table->size)
                table_grow(table);
        slot->hash = hash;
        table_link(table, slot);
}

void table_remove(Table *table, Slot *slot) {
        Slot **place = &table->buckets[slot->hash % table->size];
        while (*place != slot)
                place = &(*place)->next;
        *place = slot->next;
        table->count--;
}

Slot *table_chain(const Table *table, uint32_t hash) {
        return table->size ? table->buckets[hash % table->size] : NULL;
}

/* FNV-1a, from a start that the guest does not know. */
static uint32_t name_hash(const Nodes *nodes, const Node *folder, const char *text) {
        uint64_t hash = nodes->seed ^ (uintptr_t)folder;
        for (; *text; text++)
                hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
        return (uint32_t)(hash ^ (hash >> 32));
}

static Name *name_find(const Nodes *nodes, const Node *folder, const char *text) {
        uint32_t hash = name_hash(nodes, folder, text);
        for (Slot *slot = table_chain(&nodes->by_name, hash); slot; slot = slot->next) {
                Name *name = (Name *)slot;
                if (slot->hash == hash && name->folder == folder && streq(name->text, text))
                        return name;
        }
        return NULL;
}

static void name_new(Nodes *nodes, Node *folder, const char *text, Node *node) {
        size_t size = strlen(text) + 1;
        Name *name = xcalloc(1, sizeof(Name) + size);
        memcpy(name->text, text, size);
        name->folder = folder;
        name->node = node;
        folder->children++;
        LIST_INSERT_HEAD(&node->names, name, link);
        table_add(&nodes->by_name, &name->slot, name_hash(nodes, folder, text));
}

/* Returns the folder that it was in. */
static Node *name_free(Nodes *nodes, Name *name) {
        Node *folder = name->folder;
        folder->children--;
        LIST_REMOVE(name, link);
        table_remove(&nodes->by_name, &name->slot);
        free(name);
        return folder;
}

static bool number_is_taken(const Nodes *nodes, ino_t number) {
        for (Slot *slot = table_chain(&nodes->by_inode, (uint32_t)number); slot; slot = slot->next)
                if (((Node *)slot)->number == number)
                        return true;
        return false;
}

static Node *node_new(Nodes *nodes, const GuardEntry *entry) {
        ino_t number = entry->status.st_ino;
        for (uint32_t tries = 0; number_is_taken(nodes, number); tries++) {
                if (tries == VARIANTS)
                        return NULL;
                number = entry->status.st_ino ^ ((ino_t)(++nodes->last_variant % VARIANTS) << 32);
        }
        Node *node = xnew(Node);
        *node = (Node){ .status = entry->status, .born = entry->born, .number = number };
        table_add(&nodes->by_inode, &node->slot, (uint32_t)number);
        return node;
}

void nodes_init(Nodes *nodes, const GuardEntry *root) {
        random_bytes(&nodes->seed, sizeof(nodes->seed));
        nodes->root = must(node_new(nodes, root));
}

bool node_is(const Node *node, const GuardEntry *entry) {
        return entry->exists && !node->gone && node->status.st_ino == entry->status.st_ino &&
               node->status.st_dev == entry->status.st_dev &&
               !((node->status.st_mode ^ entry->status.st_mode) & S_IFMT) && node->born.tv_sec == entry->born.tv_sec &&
               node->born.tv_nsec == entry->born.tv_nsec;
}

Node *nodes_find(const Nodes *nodes, const GuardEntry *entry) {
        for (Slot *slot = table_chain(&nodes->by_inode, (uint32_t)entry->status.st_ino); slot; slot = slot->next)
                if (node_is((Node *)slot, entry))
                        return (Node *)slot;
        return NULL;
}

Node *nodes_find_name(const Nodes *nodes, const Node *folder, const char *text) {
        const Name *name = name_find(nodes, folder, text);
        return name ? name->node : NULL;
}

static bool lies_within(const Node *node, const Node *folder) {
        while (node != folder && !LIST_EMPTY(&node->names))
                node = LIST_FIRST(&node->names)->folder;
        return node == folder;
}

int nodes_enter(Nodes *nodes, Node *folder, const GuardEntry *entry, Node **entered) {
        Node *node = nodes_find(nodes, entry);
        bool is_folder = S_ISDIR(entry->status.st_mode);
        /* The host has turned a tree inside out, or mounted it within itself. */
        if (node && is_folder && lies_within(folder, node))
                return -ESTALE;

        nodes_drop_name(nodes, folder, entry->name);
        if (nodes->by_name.count >= LIMIT_GUARD_NAMES)
                return -ENFILE;
        node = node ? node : node_new(nodes, entry);
        if (!node)
                return -ENFILE;
        node->status = entry->status;
        name_new(nodes, folder, entry->name, node);

        if (is_folder || entry->status.st_nlink == 1)
                for (Name *other; (other = LIST_NEXT(LIST_FIRST(&node->names), link));)
                        nodes_collect(nodes, name_free(nodes, other));
        *entered = node;
        return 0;
}

void nodes_drop_name(Nodes *nodes, const Node *folder, const char *text) {
        Name *name = name_find(nodes, folder, text);
        if (name)
                name_free(nodes, name);
}

static bool node_is_unused(const Nodes *nodes, const Node *node) {
        return node != nodes->root && !node->lookups && !node->children && LIST_EMPTY(&node->handles);
}

static void node_free(Nodes *nodes, Node *node) {
        nodes->freeing(node, nodes->userdata);
        table_remove(&nodes->by_inode, &node->slot);
        free(node);
}

static void collect_folders(Nodes *nodes, Node *folder) {
        while (folder && node_is_unused(nodes, folder)) {
                Node *above = LIST_EMPTY(&folder->names) ? NULL : name_free(nodes, LIST_FIRST(&folder->names));
                node_free(nodes, folder);
                folder = above;
        }
}

void nodes_collect(Nodes *nodes, Node *node) {
        if (!node_is_unused(nodes, node))
                return;
        for (Name *name = LIST_FIRST(&node->names), *next; name; name = next) {
                next = LIST_NEXT(name, link);
                collect_folders(nodes, name_free(nodes, name));
        }
        node_free(nodes, node);
}

char **nodes_top_names(const Nodes *nodes) {
        char **texts = xcalloc(nodes->root->children + 1, sizeof(char *)), **next = texts;
        for (size_t i = 0; i < nodes->by_name.size; i++)
                for (const Slot *slot = nodes->by_name.buckets[i]; slot; slot = slot->next)
                        if (((const Name *)slot)->folder == nodes->root)
                                *next++ = xstrdup(((const Name *)slot)->text);
        return texts;
}

/* Builds the path from its end. */
int nodes_path(const Nodes *nodes, const Node *folder, const char *text, char path[PATH_SIZE]) {
        char *const end = path + PATH_SIZE - 1;
        char *start = end;
        *end = '\0';
        for (;;) {
                if (text) {
                        size_t length = strlen(text), slash = start != end;
                        if (length + slash > (size_t)(start - path))
                                return -ENAMETOOLONG;
                        if (slash)
                                *--start = '/';
                        start -= length;
                        memmove(start, text, length);
                }
                if (folder == nodes->root)
                        break;
                const Name *name = LIST_FIRST(&folder->names);
                if (!name)
                        return -ESTALE;
                text = name->text;
                folder = name->folder;
        }
        memmove(path, start, (size_t)(end - start) + 1);
        return 0;
}
