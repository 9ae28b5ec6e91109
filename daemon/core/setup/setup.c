#include "daemon/core/setup/setup.h"

#include <string.h>

#include "daemon/core/grant.h"
#include "daemon/core/setup/cache.h"
#include "daemon/core/setup/copy.h"

#define LOCAL_HINT "Give a name such as node_modules, or a path in the workspace such as ./build or packages/*/dist."

/* Why `pattern` cannot name local folders, or NULL. */
static const char *pattern_fault(const char *pattern) {
        if (pattern[0] == '/')
                return "it is not relative to the workspace";

        scoped_free char *copy = xstrdup(pattern);
        const char *last = NULL;
        for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
                if (streq(name, ".."))
                        return "it leads out of its folder";
                if (streq(name, ".git"))
                        return "git's own folder stays shared";
                if (name[0] && !streq(name, "."))
                        last = name;
        }
        if (!last)
                return "it names the workspace itself";
        return streq(last, "**") ? "it ends with **" : NULL;
}

static int local_check(const json_t *patterns, Error *error) {
        if (json_array_size(patterns) > LIMIT_LOCAL_PATTERNS)
                return error_set(error, EDQUOT, "Use a glob for several.",
                                 "a sandbox can have at most %d names of local folders", LIMIT_LOCAL_PATTERNS);
        for (size_t i = 0; i < json_array_size(patterns); i++) {
                const char *pattern = json_string_value(json_array_get(patterns, i));
                if (strlen(pattern) > LIMIT_LOCAL_PATTERN_BYTES)
                        return error_set(error, EINVAL, LOCAL_HINT, "a local folder's name can have at most %d bytes",
                                         LIMIT_LOCAL_PATTERN_BYTES);
                const char *fault = pattern_fault(pattern);
                if (fault)
                        return error_set(error, EINVAL, LOCAL_HINT, "'%s' cannot be local: %s", pattern, fault);
        }
        return 0;
}

int setup_check(const json_t *setup, Error *error) {
        int r = local_check(json_object_get(setup, "local"), error);
        return r < 0 ? r : caches_check(json_object_get(setup, "caches"), error);
}

int setup_tell_guest(Machine *machine, Error *error) {
        int r = copies_tell_guest(machine, error);
        if (r < 0)
                return r;

        const Grant *workspace = grant_workspace(machine->sandbox);
        json_t *local = json_object_get(machine->sandbox->setup, "local");
        bool needed = workspace && json_array_size(local) > 0;
        r = guest_call(machine, "guest.configure",
                       json_pack("{ss* sO}", "workspace", workspace ? workspace->path : NULL, "local", local),
                       3 * GUEST_TIMEOUT_MS, NULL, error);
        /* A VM that an older sbxd started does not know the method. */
        return r == -EIO && !needed ? 0 : r;
}

int setup_apply(Sandbox *sandbox, const Owner *owner, Error *error) {
        int r = caches_update_grants(sandbox, error);
        if (r < 0 || !sandbox->machine || sandbox->machine->halting)
                return r;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        r = grants_share_all(machine, owner, error);
        /* A guest that is away is told when it is back. */
        return r == 0 && machine->connected ? setup_tell_guest(machine, error) : r;
}
