/* The text of the user's catalogue, config.yaml. */
#pragma once

#include "proto/yaml.h"

/* Where it is, whether or not it exists. NULL without a home folder. */
char *catalogue_path(void);
/* Gives the object that catalogue.h describes. */
int catalogue_parse(const char *path, const char *text, size_t size, json_t **catalogue, Error *error);
/* Lays the profile `name` over `settings`. */
int catalogue_add_profile(const json_t *catalogue, const char *name, json_t *settings, Error *error);
