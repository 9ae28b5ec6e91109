/* From --copy and --copy-from to copies in a guest. sbxd learns only their paths, which may not exist on its machine.
 */
#include "client/copy/copy.h"

#include <sys/stat.h>

#include "client/copy/git-settings.h"
#include "client/copy/repository.h"
#include "client/copy/send.h"
#include "client/lookup.h"
#include "client/print.h"
#include "proto/path.h"

static json_t *remotes_of(const char *path) {
        scoped(git_repository_free) git_repository *repository = NULL;
        repository_open(path, &repository, &(Error){ 0 });
        scoped(git_config_free) git_config *local = repository ? repository_own_settings(repository) : NULL;
        return local ? git_settings_remotes(local) : json_array();
}

static int add_copy(json_t *copies, const char *typed, bool workspace, bool force, Error *error) {
        scoped_free char *path = realpath(typed, NULL);
        struct stat status;
        if (!path || stat(path, &status) < 0)
                return error_system(error, errno, "cannot copy %s", typed);
        if (!S_ISDIR(status.st_mode))
                return error_set(error, ENOTDIR, NULL, "cannot copy %s: it is not a folder", typed);
        if (!text_is_utf8(path))
                return error_set(error, EINVAL, "Rename the folder.", "the path %s is not valid UTF-8", path);

        scoped_free char *home = getenv("HOME") ? realpath(getenv("HOME"), NULL) : NULL;
        if (home && path_within(home, path) && !force)
                return error_set(error, EPERM, "Copy a narrower folder, or add --force if you mean it.",
                                 "%s is or holds your home folder, with all its keys and settings", path);
        return json_array_append_new(
                copies, json_pack("{ss sb so}", "path", path, "workspace", workspace, "remotes", remotes_of(path)));
}

int copies_settle(json_t *settings, Error *error) {
        json_auto_t *copies = json_array();
        const json_t *more = json_object_get(settings, "copy_from");
        const char *workspace = json_get_string(settings, "workspace");
        bool force = json_get_bool(settings, "force");
        int r = 0;
        if (json_get_bool(settings, "copy")) {
                r = add_copy(copies, workspace ? workspace : ".", true, force, error);
                json_object_del(settings, "workspace");
        }
        for (size_t i = 0; r == 0 && i < json_array_size(more); i++)
                r = add_copy(copies, json_string_value(json_array_get(more, i)), false, force, error);

        json_object_del(settings, "copy");
        json_object_del(settings, "copy_from");
        if (json_array_size(copies) > 0)
                json_object_set(settings, "copies", copies);
        return r;
}

void copies_drop_known(const json_t *sandbox, json_t *settings) {
        const char *named = json_get_string(settings, "workspace");
        scoped_free char *resolved = named ? realpath(named, NULL) : NULL;
        if (workspace_is_copy(sandbox) && (!named || streq(resolved, json_get_string(sandbox, "workspace")))) {
                json_object_del(settings, "workspace");
                json_object_del(settings, "copy");
        }
}

static int send_one(Link *link, const json_t *sandbox, const json_t *record, Error *error) {
        scoped_copy copy = copy_of(link, sandbox, record);
        guest_script_end_earlier(link, sandbox, (const char *[]){ "receive", copy.place, NULL });
        int r = copy_send(&copy, error);
        return r < 0 ? r
                     : link_call(link, "sandbox.set",
                                 json_pack("{ss s[{ss sb}]}", "sandbox", copy.sandbox, "copies", "path", copy.path,
                                           "sent", true),
                                 NULL, error);
}

int copies_send(Link *link, const json_t *sandbox, bool keeps_running, Error *error) {
        bool started = false;
        int r = 0;
        size_t i;
        json_t *record;
        json_array_foreach(json_object_get(sandbox, "copies"), i, record)
                if (r == 0 && !json_get_bool(record, "sent")) {
                        started = streq(text_of(sandbox, "state"), "stopped");
                        r = send_one(link, sandbox, record, error);
                }
        if (started && !keeps_running)
                link_call(link, "sandbox.stop", json_pack("{ss}", "sandbox", text_of(sandbox, "name")), NULL,
                          &(Error){ 0 });
        return r;
}
