/* An agent's settings for `sbxctl mcp import`, which a sandbox may have written, and the servers in them. */
#include <assert.h>
#include <string.h>

#include "client/mcp/entry.h"
#include "client/mcp/toml.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        static const Dialect dialects[] = { DIALECT_CLAUDE, DIALECT_CODEX, DIALECT_GEMINI, DIALECT_OPENCODE };
        scoped_free char *text = must(strndup((const char *)data, size));
        json_auto_t *document = NULL;
        Error error;
        if (toml_parse(text, &document, &error) < 0)
                return 0;
        free(must(json_dumps(document, 0))); /* which takes only UTF-8 */

        const char *name;
        json_t *entry;
        json_object_foreach(json_object_get(document, "mcp_servers"), name, entry)
                for (size_t i = 0; i < N_ELEMENTS(dialects) && !entry_why_left_out(entry); i++) {
                        json_auto_t *params = NULL;
                        if (entry_convert(entry, dialects[i], &params, &error) == 0)
                                assert(json_get_string(params, "url") ||
                                       json_is_string(json_array_get(json_object_get(params, "command"), 0)));
                }
        return 0;
}
