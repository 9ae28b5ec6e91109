/* Words for the protocol's objects that several commands share. */
#pragma once

#include "client/link.h"

/* For the result of a call that has started a VM. */
void say_if_emulated(const json_t *result);
void say_how_to_return(const char *sandbox, const char *session);
/* One line, not escaped yet: "folder /home/me/specs (read-only)". */
char *request_summary(const json_t *request);
bool request_is_network(const json_t *request);
bool request_is_tool(const json_t *request);
bool request_is_monitor(const json_t *request);
/* Whether it is about a write to a protected file. */
bool request_is_change(const json_t *request);
/* The lines of such a request's change, not escaped yet. None for any other request. */
json_t *request_change_lines(const json_t *request);
/* What a request of the kind "folder" asks for: "folder", "file" or "hidden file". */
const char *request_noun(const json_t *request);
/* What a network request's target means, if it is more than one outside host. Else NULL. */
const char *request_caution(const json_t *request);
/* How far a rule or an approval reaches: "for this sandbox". */
const char *scope_words(const char *scope);
/* What narrows or widens a rule, or "": "only GET /mine; also at a private address". */
char *rule_terms(const json_t *rule);
