/* sbx-share does what touches a user's folder, as that user. daemon/host/order.h has its protocol. */
#pragma once

#include <unistd.h>

#include "daemon/host/order.h"

#define ORDER_FD STDIN_FILENO

/* Each sends its own answer if it succeeds. serve() then returns when the file server has ended. */
int resolve(const Owner *owner, json_t *order, Error *error);
int serve(const Owner *owner, json_t *order, Error *error);

/* Leaves the caller in new namespaces, with no network and no files but the system's programs and the folder. */
int enter_view(int folder_fd, bool writable, Error *error);
/* Makes /proc read-only, once the id maps are written: uid 0 needs no capability to change much of /proc/sys. */
int seal_view(Error *error);

int step_send(int fd, Error *error);
int step_await(int fd, Error *error);
/* The child calls the first, which returns after the parent has called the second and then step_send(). */
int child_enter_namespace(const Owner *owner, int parent, Error *error);
int child_map_owner(const Owner *owner, pid_t pid, int child, Error *error);

/* Before enter_view(). */
int guard_open_device(Error *error);
/* After it. Returns once the guard is ready, and the view shows the folder only through it. */
int guard_start(const Owner *owner, const json_t *order, int device, int output, Error *error);

int take_owner_groups(const Owner *owner, Error *error);
int take_owner_ids(const Owner *owner, Error *error);
int drop_capabilities(Error *error);
/* The last step before virtiofsd is run, inside its user namespace. */
int confine_server(const Owner *owner, Error *error);
