/* What the wizard asks, and the settings that its answers come to. Nothing here draws, or asks sbxd.
 *
 * The fields start from a baseline: the catalogue's defaults and the chosen profile, or the sandbox that is edited.
 * Only the difference is sent, so whatever the wizard has no field for stays as it is. */
#pragma once

#include "client/ui/field.h"
#include "proto/error.h"

typedef struct Form {
        /* "catalogue"; what sbxd lists as "agents", "tools" and "secrets"; and "sandbox", or for a new one "workspace".
         */
        json_t *offer;
        json_t *baseline; /* a profile, with "workspace" */
        Field **fields;
        size_t count;
} Form;

Form *form_new(json_t *offer);
void form_free(Form *form);
DEFINE_SCOPED(Form, form_free);

const json_t *form_sandbox(const Form *form); /* NULL for a new one */
/* With a `title` of NULL, the first field of that key. NULL if there is none. */
Field *form_field(const Form *form, const char *key, const char *title);
/* Whether it is shown and counts. An agent's secrets do so only with that agent. */
bool form_asks(const Form *form, const Field *field);
/* field_press(), and what follows from it for other fields. */
bool form_press(Form *form, Field *field, Press press);
/* The stored secret that a value under this name would replace, or NULL. */
const json_t *form_stored_secret(const Form *form, const char *name);

/* Adds the field's part to `settings`, as parameters of sandbox.set. */
int form_read_field(const Form *form, const Field *field, json_t *settings, Error *error);
/* What work_save() takes. After a failure *culprit is the field to correct. */
int form_plan(const Form *form, json_t **plan, Field **culprit, Error *error);
