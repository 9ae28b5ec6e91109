/* The processes of one session, held together by a cgroup, which none leaves by forking or by setsid(). */
#pragma once

#include "guest-agent/view.h"

#define TREE_GRACE_MS 5000

typedef struct Tree Tree;

/* Holds a reference to the view for as long as any of its processes lives. */
Tree *tree_new(const char *id, View *view, Error *error);
/* Processes that the session left in the background go on. trees_sweep() frees the tree after the last. */
void tree_release(Tree *tree);
void trees_sweep(void);
/* A released tree that still has processes, or NULL. */
Tree *tree_find_released(const char *id);

int tree_cgroup_fd(const Tree *tree);
View *tree_view(const Tree *tree);
bool tree_is_empty(const Tree *tree);
void tree_signal(Tree *tree, int number);
/* SIGTERM now, and SIGKILL after TREE_GRACE_MS. */
void tree_terminate(Tree *tree);
void trees_terminate_released(void);
