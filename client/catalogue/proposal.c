#include "client/catalogue/proposal.h"

#include <string.h>

#include "client/catalogue/profile.h"
#include "client/print.h"

/* Whether the user has already said yes or no to this entry; for a tool, in any version. */
static bool is_decided(const json_t *chosen, const char *key, const char *entry) {
        scoped_free char *removal = xasprintf("remove_%s", key);
        const json_t *lists[] = { json_object_get(chosen, key), json_object_get(chosen, removal) };
        for (size_t i = 0; i < N_ELEMENTS(lists); i++)
                for (size_t j = 0; j < json_array_size(lists[i]); j++)
                        if (profile_same_name(key, profile_entry_name(json_array_get(lists[i], j)), entry))
                                return true;
        return false;
}

static void propose(const json_t *finding, const json_t *chosen, json_t *proposal, json_t *lines) {
        const char *tool = json_get_string(finding, "tool"), *rule = json_get_string(finding, "rule");
        json_auto_t *options = json_array();
        if (tool && !is_decided(chosen, "tools", tool)) {
                json_array_append_new(json_object_get(proposal, "tools"), json_string(tool));
                json_array_append_new(options, json_sprintf("--tool %s", tool));
        }
        if (rule && !json_get_bool(chosen, "offline") && !is_decided(chosen, "allow", rule)) {
                json_array_append_new(json_object_get(proposal, "allow"), json_pack("{ss}", "rule", rule));
                json_array_append_new(options, json_sprintf("--allow %s", rule));
        }
        scoped_free char *words = texts_join(options, " ");
        if (*words)
                json_array_append_new(lines, json_sprintf("  %-36s for %s", words, text_of(finding, "source")));
}

json_t *proposal_ask(Side side, const char *workspace, const json_t *chosen) {
        json_auto_t *findings = far_survey(side, workspace), *lines = json_array();
        json_auto_t *proposal = json_pack("{s[] s[]}", "tools", "allow");
        for (size_t i = 0; i < json_array_size(findings); i++)
                propose(json_array_get(findings, i), chosen, proposal, lines);
        if (json_array_size(lines) == 0)
                return json_object();

        json_auto_t *packages = json_pack("{ss ss}", "source", "sudo apt install", "rule", "@apt");
        propose(packages, chosen, proposal, lines);
        say("Proposed for %s:", workspace);
        for (size_t i = 0; i < json_array_size(lines); i++)
                say("%s", json_string_value(json_array_get(lines, i)));
        return ask_key("Use these?") ? json_incref(proposal) : json_object();
}
