#include "daemon/broker/confine.h"

#include <grp.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* To setresuid(), the highest id means "stay as you are". */
static bool id_parse(const char *text, uint32_t *id) {
        char *end;
        unsigned long long number = strtoull(text, &end, 10);
        *id = (uint32_t)number;
        return end != text && *end == '\0' && number < UINT32_MAX;
}

static int take_groups(const char *list, Error *error) {
        scoped_free char *text = xstrdup(list);
        scoped_free gid_t *groups = xcalloc(strlen(list) + 1, sizeof(gid_t));
        size_t count = 0;
        char *rest;
        for (const char *word = strtok_r(text, ",", &rest); word; word = strtok_r(NULL, ",", &rest))
                if (!id_parse(word, &groups[count++]))
                        return error_set(error, EINVAL, NULL, "'%s' is not a group id", word);
        return setgroups(count, groups) < 0 ? error_system(error, errno, "cannot take the owner's groups") : 0;
}

int become_owner(const char *uid_text, const char *gid_text, const char *groups, Error *error) {
        uid_t uid;
        gid_t gid;
        if (!id_parse(uid_text, &uid) || !id_parse(gid_text, &gid))
                return error_set(error, EINVAL, NULL, "the owner's ids are not valid");
        int r = take_groups(groups, error);
        if (r < 0)
                return r;

        /* Without these, the commands of root's own broker would get every capability back. */
        for (cap_value_t capability = 0; cap_get_bound(capability) >= 0; capability++)
                if (cap_drop_bound(capability) < 0)
                        return error_system(error, errno, "cannot drop capabilities");
        if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
                return error_system(error, errno, "cannot become user %u", uid);

        /* Not dumpable, so its user can neither read the proxy's password in it nor forge its answers. */
        cap_t none = must(cap_init());
        if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0 || cap_set_proc(none) < 0 ||
            prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) < 0)
                r = error_system(error, errno, "cannot give up privileges");
        cap_free(none);
        return r;
}
