/* The JSON-RPC messages of an MCP server, and making what they hold fit to pass on. All of it is pure. */
#pragma once

#include "proto/schema.h"

#define MASKED_BYTES_MIN 8 /* a shorter text would occur by chance */

/* Gives a list of the one message in `text`, or of those in a batch. NULL if it is not JSON-RPC. What jansson or the
 * way to the guest would refuse is mended: a NUL, half a surrogate pair, a byte that is not UTF-8, a huge integer. */
json_t *messages_parse(const char *text, size_t size);

/* With an `id` of 0, a notification. `params` may be NULL. */
json_t *message_new(json_int_t id, const char *method, const json_t *params);
bool message_is(const json_t *message, const char *method);
bool message_is_request(const json_t *message);
bool message_is_answer(const json_t *message);
/* The id of our request that an answer or a notification belongs to, or 0. A request's progress token is its id. */
json_int_t message_owner(const json_t *message);
/* Our answer to a server's request: to ping the empty result, and to all else a refusal. */
json_t *message_reply(const json_t *request);

json_int_t refusal_code(const json_t *refusal);
/* From the `error` of an answer. */
int refusal_explain(const json_t *refusal, const json_t *mask, Error *error);

/* Stars out each of the texts in the list `mask`. */
void text_mask(char *text, const json_t *mask);
/* Gives a masked copy, or fails if the value is too large or deep. `what` names it for that error. */
int value_admit(const json_t *value, const json_t *mask, const char *what, json_t **admitted, Error *error);
