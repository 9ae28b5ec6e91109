/* The git settings for hosts that have a secret: the placeholder as the password, and HTTPS in the place of SSH. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

/* `forges` is a list of {host, port, username, placeholder}. Where two are for one place, the first counts. */
int forges_git_settings(const json_t *forges, char **settings, Error *error);
