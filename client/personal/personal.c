#include "client/personal/personal.h"

#include <string.h>

#include "client/lookup.h"
#include "client/personal/agent-lookup.h"
#include "client/personal/deliver.h"
#include "client/personal/encoding.h"
#include "client/personal/git-identity.h"
#include "client/personal/npmrc.h"
#include "client/personal/record.h"
#include "client/personal/registries.h"
#include "client/print.h"

#define NOTES_SHOWN 30

static bool is_shared(void *link, const char *path) {
        json_auto_t *answer = NULL;
        return link_call(link, "acceptance.get", json_pack("{ss}", "path", path), &answer, &(Error){ 0 }) < 0 ||
               json_get_string(answer, "writable_by");
}

static void gather_paths(Bundle *bundle, Home *home, const json_t *paths, Origin origin) {
        for (size_t i = 0; i < json_array_size(paths); i++)
                if (json_is_string(json_array_get(paths, i)))
                        bundle_gather(bundle, home, json_string_value(json_array_get(paths, i)), origin);
}

/* For all the sandbox's agents, so that the copy is the same whichever of them runs. */
static int gather_agents(Link *link, const json_t *sandbox, const char *agent, const json_t *catalogue, Bundle *bundle,
                         Home *home, Error *error) {
        json_auto_t *names = json_array(), *seen = json_object();
        json_array_extend(names, json_object_get(sandbox, "agents"));
        if (agent)
                json_array_append_new(names, json_string(agent));

        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                if (json_object_get(seen, name) || json_object_set_new(seen, name, json_true()) < 0)
                        continue;
                json_auto_t *description = NULL;
                int r = agent_lookup(link, catalogue, name, &description, error);
                if (r < 0 && r != -ENOENT)
                        return r;
                const json_t *config = json_object_get(description, "host_config");
                gather_paths(bundle, home, json_object_get(config, "settings"), ORIGIN_SETTINGS);
                gather_paths(bundle, home, json_object_get(config, "copy"), ORIGIN_COPY);
        }
        return 0;
}

static void tell_notes(const Bundle *bundle, json_t *record) {
        scoped_free char *text = must(json_dumps(bundle->notes, 0)), *digest = digest_of(text, strlen(text));
        size_t count = json_array_size(bundle->notes);
        if (count == 0)
                json_object_del(record, "notes");
        if (count == 0 || streq(json_get_string(record, "notes"), digest))
                return;

        for (size_t i = 0; i < MIN(count, NOTES_SHOWN); i++)
                say("%s", json_string_value(json_array_get(bundle->notes, i)));
        if (count > NOTES_SHOWN)
                say("%zu more files were stripped or left out.", count - NOTES_SHOWN);
        json_object_set_new(record, "notes", json_string(digest));
}

static json_t *copy_mark(const json_t *sandbox, const char *digest) {
        return json_pack("{ss sO?}", "digest", digest, "home", json_object_get(sandbox, "home_id"));
}

/* A guest that cannot take the copy, with a full disk perhaps, must still run the command that would mend it. */
static int copy_if_changed(Link *link, const json_t *sandbox, const Bundle *bundle, json_t *record, Error *error) {
        const char *name = text_of(sandbox, "name");
        size_t size;
        scoped_free char *archive = bundle_archive(bundle, &size), *digest = digest_of(archive, size), *session = NULL;
        json_auto_t *mark = copy_mark(sandbox, digest), *started = NULL;
        json_t *last = json_object_get(record, "copy");
        if (last ? json_equal(last, mark) : bundle->n_files == 0)
                return 0;

        int r = deliver_start(link, name, bundle->n_files, &session, error);
        if (r < 0)
                return r;
        Error failure;
        if (deliver_finish(link, name, session, archive, size, &failure) < 0 ||
            lookup_sandbox(link, name, &started, &failure) < 0) {
                say("Cannot copy your own set-up: %s", failure.message);
                return 0;
        }

        if (bundle->n_files == 0)
                return json_object_del(record, "copy");
        say("%s your own set-up in the sandbox: %zu file%s.", last ? "Updated" : "Put", bundle->n_files,
            bundle->n_files == 1 ? "" : "s");
        return json_object_set_new(record, "copy", copy_mark(started, digest));
}

int personal_prepare(Link *link, const json_t *sandbox, const char *agent, const json_t *catalogue, Error *error) {
        const char *named = getenv("HOME");
        scoped_free char *path = named && *named == '/' ? realpath(named, NULL) : NULL;
        Home home = { path, is_shared, link };
        if (!home.path)
                return 0;

        scoped(bundle_free) Bundle *bundle = bundle_new();
        json_auto_t *needs = NULL;
        bool wanted = !json_is_false(json_object_get(sandbox, "host_config"));
        int r = wanted ? gather_agents(link, sandbox, agent, catalogue, bundle, &home, error) : 0;
        if (r < 0)
                return r;
        if (wanted) {
                gather_paths(bundle, &home, json_object_get(catalogue, "dotfiles"), ORIGIN_DOTFILE);
                git_identity_gather(bundle, &home, json_get_string(sandbox, "workspace"));
                needs = npmrc_gather(bundle, &home);
        }

        json_auto_t *before = record_load(home.path, link, sandbox), *record = must(json_deep_copy(before));
        tell_notes(bundle, record);
        registries_apply(link, sandbox, needs, json_object_get(record, "registries"));
        r = copy_if_changed(link, sandbox, bundle, record, error);

        Error unsaved;
        if (!json_equal(record, before) && !json_get_bool(sandbox, "ephemeral") &&
            record_save(home.path, link, sandbox, record, &unsaved) < 0)
                say("Your set-up will be copied again next time: %s", unsaved.message);
        return r;
}
