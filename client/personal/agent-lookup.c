#include "client/personal/agent-lookup.h"

#include "client/print.h"

int agent_lookup(Link *link, const json_t *catalogue, const char *name, json_t **out, Error *error) {
        json_auto_t *agents = NULL, *agent = json_object();
        int r = link_call(link, "agent.list", NULL, &agents, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < json_array_size(agents); i++)
                if (streq(text_of(json_array_get(agents, i), "name"), name))
                        json_object_update(agent, json_array_get(agents, i));

        const json_t *own = json_object_get(json_object_get(catalogue, "agents"), name);
        if (own)
                json_object_update_new(agent,
                                       json_pack("{sO* sO* sO*}", "host_config", json_object_get(own, "host_config"),
                                                 "issuer", json_object_get(own, "login"), "secret_hosts",
                                                 json_object_get(own, "secrets")));
        if (json_object_size(agent) == 0)
                return error_set(error, ENOENT, "`sbxctl agents` lists them.", "there is no agent '%s'", name);
        *out = ptr_move(&agent);
        return 0;
}
