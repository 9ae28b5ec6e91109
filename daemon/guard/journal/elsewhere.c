/* A linked worktree or a submodule may have its objects in another share. That share's guard alone can see them, and
 * alone can keep the sandbox from removing them afterwards, so the two ask each other through sbxd. */
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/guard-link.h"
#include "proto/limits.h"

static void answered(json_t *result, const Error *error, void *userdata) {
        Journal *journal = userdata;
        journal->inquiry.call = NULL;
        journal->inquiry.kept = !error && json_get_bool(result, "kept");
        guard_resume(journal->guard);
}

bool elsewhere_keeps(Journal *journal, const char *git_folder, const Blobs *blobs) {
        json_t *ids = json_array();
        for (size_t i = 0; i < blobs->count; i++)
                json_array_append_new(ids, json_string(git_oid_tostr_s(&blobs->ids[i])));
        json_auto_t *params = json_pack("{ss so}", "git_folder", git_folder, "blobs", ids);
        if (!params || blobs->count == 0 || strlen(git_folder) > LIMIT_PATH_BYTES)
                return false;

        Inquiry *inquiry = &journal->inquiry;
        if (json_equal(params, inquiry->params))
                return inquiry->kept;
        elsewhere_forget(journal);
        inquiry->params = json_incref(params);
        inquiry->call =
                link_call(journal->guard->link, "objects.keep", json_incref(params), LINK_PROMPT, answered, journal);
        return false;
}

void elsewhere_forget(Journal *journal) {
        link_call_cancel(journal->inquiry.call);
        json_decref(journal->inquiry.params);
        journal->inquiry = (Inquiry){ 0 };
}

typedef struct Keep {
        const char *git_folder;
        json_t *blobs;
} Keep;

static const RpcField keep_fields[] = {
        { "git_folder", RPC_STRING, RPC_REQUIRED, offsetof(Keep, git_folder), "Below the share.", 0, LIMIT_PATH_BYTES },
        { "blobs", RPC_LIST, RPC_REQUIRED, offsetof(Keep, blobs), "Any one will do.", 1, KEEP_BLOBS,
          .item = &(const RpcField){ .type = RPC_STRING, .min = KEEP_BLOB_DIGITS, .max = KEEP_BLOB_DIGITS } },
        { 0 },
};

static int objects_keep(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Guard *guard = link_userdata(call);
        const Keep *keep = params;
        Blobs blobs = { .count = json_array_size(keep->blobs) };
        for (size_t i = 0; i < blobs.count; i++)
                if (git_oid_fromstr(&blobs.ids[i], json_string_value(json_array_get(keep->blobs, i))) < 0)
                        return error_set(error, EINVAL, NULL, "a blob's id is not hexadecimal");

        Repo *repo = checkout_of(guard->journal, keep->git_folder).common;
        *result = json_pack("{sb}", "kept", repo && objects_pin(repo, &blobs));
        return 0;
}

const RpcMethod journal_methods[] = {
        { "objects.keep", objects_keep, keep_fields, sizeof(Keep) },
        { 0 },
};
