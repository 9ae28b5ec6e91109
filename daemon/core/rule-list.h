/* Lists of network rules as they are stored, and edits to them. A rule is {"rule", "decision", "lan", "methods",
 * "paths"}; a passing one also has "session" and "deadline". Rules are never changed in place, and edits only remove
 * and append. Nothing here has an effect beyond its arguments. */
#pragma once

#include "daemon/core/config.h"
#include "proto/schema.h"

typedef struct RuleSpec {
        const char *rule;
        bool lan;
        json_t *methods, *paths;
} RuleSpec;

extern const RpcField rule_method_field, rule_path_field, rule_fields[];

/* The one spelling of a rule or preset, by which it is stored and removed. */
int rule_text_parse(const Config *config, const char *text, char **canonical, Error *error);
int rule_new(const Config *config, const RuleSpec *spec, json_t **rule, Error *error);
json_t *denial_new(const char *text);
bool rule_is_denial(const json_t *rule);
bool rule_is_passing(const json_t *rule);
/* For the audit log: "private addresses; GET /mine/x". */
char *rule_summarise(const json_t *rule);

/* Appends the hosts of an allowing rule as proto/rule.h takes them, each with "by": the rule's text. */
void rule_compile(const Config *config, const json_t *rule, json_t *compiled);

/* Puts a rule in place of those that it supersedes, and of the denials that it covers. */
int rule_list_add(const Config *config, json_t *rules, json_t *rule, Error *error);
/* Returns whether there was a rule with this text. */
bool rule_list_remove(json_t *rules, const char *text);
bool rule_list_has_denial(const json_t *rules, const char *text);
