/* A repository's objects: what they can restore, and what is lost with one of their files. The sandbox can write here
 * too, so an object counts only if it is in a plain file of this repository, and reads back with the right hash. */
#include <fcntl.h>
#include <git2/odb_backend.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"

#define FACT_PIN "pin"
#define HEX_DIGITS (2 * GIT_OID_RAWSZ)
/* After this long on one pack, an object that another pack lists is taken to be there. */
#define VERIFY_MS 2000

DEFINE_SCOPED(git_odb, git_odb_free);

static char *full_path(const Repo *repo, const char *inside) {
        return xasprintf("%s/%s%s", repo->journal->guard->root_path, repo->folder, inside);
}

static bool is_plain(const Repo *repo, const char *stem, const char *suffix) {
        struct stat st;
        scoped_free char *path = xasprintf("%s%s%s", repo->folder, stem, suffix);
        return path_stat(repo->journal, path, &st) && S_ISREG(st.st_mode);
}

/* "objects/pack/NAME", if `inside` is one of a pack's two files. */
static char *pack_stem(const char *inside) {
        const char *dot = strrchr(inside, '.');
        if (strncasecmp(inside, "objects/pack/", 13) != 0 || !dot ||
            (strcasecmp(dot, ".pack") != 0 && strcasecmp(dot, ".idx") != 0))
                return NULL;
        return must(strndup(inside, dot - inside));
}

static bool pack_is_whole(const Repo *repo, const char *stem) {
        return is_plain(repo, stem, ".idx") && is_plain(repo, stem, ".pack");
}

static bool pack_add(const Repo *repo, git_odb *odb, const char *stem) {
        git_odb_backend *backend;
        scoped_free char *inside = xasprintf("%s.idx", stem), *path = full_path(repo, inside);
        return git_odb_backend_one_pack(&backend, path) == 0 && git_odb_add_backend(odb, backend, 2) == 0;
}

static git_odb *odb_new(void) {
        git_odb *odb = NULL;
        git_odb_new(&odb);
        return must(odb);
}

/* Built by hand, since libgit2 would follow objects/info/alternates. */
static git_odb *odb_open(const Repo *repo, bool loose, const char *without_pack) {
        git_odb *odb = odb_new();
        git_odb_backend *backend;
        scoped_free char *objects = full_path(repo, "objects"), *packs = repo_path(repo, "objects/pack");
        if (loose && git_odb_backend_loose(&backend, objects, -1, 0, 0, 0) == 0)
                git_odb_add_backend(odb, backend, 1);

        const char *name;
        json_t *unused;
        json_auto_t *names = path_list(repo->journal, packs);
        json_object_foreach(names, name, unused) {
                scoped_free char *inside = xasprintf("objects/pack/%s", name), *stem = pack_stem(inside);
                /* A name with a dot is a pack that git is still writing. */
                if (name[0] != '.' && ends_with(name, ".idx") && strcasecmp(stem, without_pack ?: "") != 0 &&
                    pack_is_whole(repo, stem))
                        pack_add(repo, odb, stem);
        }
        return odb;
}

void objects_close(Repo *repo) {
        git_odb_free(ptr_move(&repo->objects));
        git_odb_free(ptr_move(&repo->packed));
}

static void objects_open(Repo *repo) {
        struct stat st = { 0 };
        scoped_free char *packs = repo_path(repo, "objects/pack");
        path_stat(repo->journal, packs, &st);
        if (repo->objects && time_ns(st.st_ctim) == time_ns(repo->packs_status.st_ctim))
                return;
        objects_close(repo);
        repo->packs_status = st;
        repo->objects = odb_open(repo, true, NULL);
        repo->packed = odb_open(repo, false, NULL);
}

git_odb *objects_get(Repo *repo) {
        objects_open(repo);
        return repo->objects;
}

static bool odb_reads(git_odb *odb, const git_oid *id) {
        git_odb_object *object;
        if (git_odb_read(&object, odb, id) < 0)
                return false;
        git_odb_object_free(object);
        return true;
}

static bool is_loose(Repo *repo, git_odb *odb, const git_oid *id) {
        char name[sizeof "objects/xx/" + HEX_DIGITS] = "objects/";
        git_oid_pathfmt(name + strlen(name), id);
        return is_plain(repo, name, "") && odb_reads(odb, id);
}

static char *content_read(const Journal *journal, const char *path, const struct stat *st, size_t *size) {
        if (!S_ISLNK(st->st_mode))
                return path_read(journal, path, LIMIT_RESTORABLE_BYTES, size, NULL);
        scoped_free char *text = xcalloc(1, PATH_MAX);
        scoped_fd fd = guard_open(journal->guard, path, O_PATH | O_NOFOLLOW, 0);
        ssize_t n = fd >= 0 ? readlinkat(fd, "", text, PATH_MAX) : -1;
        *size = n;
        return n >= 0 ? ptr_move(&text) : NULL;
}

static void blobs_add(Blobs *blobs, const char *content, size_t size) {
        if (git_odb_hash(&blobs->ids[blobs->count], content, size, GIT_OBJECT_BLOB) == 0)
                blobs->count++;
}

Blobs blobs_of_file(const Journal *journal, const char *path, const struct stat *st) {
        Blobs blobs = { 0 };
        size_t size, kept = 0;
        scoped_free char *content = content_read(journal, path, st, &size);
        if (!content)
                return blobs;
        blobs_add(&blobs, content, size);

        /* Git may have put CRLF for LF at the checkout. */
        for (size_t i = 0; i < size; i++)
                if (content[i] != '\r' || content[i + 1] != '\n')
                        content[kept++] = content[i];
        if (kept < size)
                blobs_add(&blobs, content, kept);
        return blobs;
}

const git_oid *objects_find(Repo *repo, const Blobs *blobs) {
        objects_open(repo);
        for (const git_oid *id = blobs->ids; id < blobs->ids + blobs->count; id++)
                if (odb_reads(repo->packed, id) || is_loose(repo, repo->objects, id))
                        return id;
        return NULL;
}

bool objects_pin(Repo *repo, const Blobs *blobs) {
        const git_oid *blob = objects_find(repo, blobs);
        if (blob)
                fact_set(repo->journal, FACT_PIN, git_oid_tostr_s(blob), "", 0);
        return blob;
}

static Loss object_loss(Repo *repo, const git_oid *id) {
        if (history_needs(repo, id))
                return LOSS_REPOSITORY;
        return fact_get(repo->journal, FACT_PIN, git_oid_tostr_s(id), NULL) ? LOSS_FILE : LOSS_NONE;
}

typedef struct PackCheck {
        Repo *repo;
        git_odb *other_packs, *others;
        uint64_t verify_until;
} PackCheck;

static int pack_check_object(const git_oid *id, void *userdata) {
        PackCheck *check = userdata;
        bool packed = now_monotonic_ms() < check->verify_until ? odb_reads(check->other_packs, id)
                                                               : git_odb_exists(check->other_packs, id);
        return packed || is_loose(check->repo, check->others, id) || object_loss(check->repo, id) == LOSS_NONE ? 0 : 1;
}

static Loss pack_loss(Repo *repo, const char *stem) {
        /* `git repack` renames a new pack out of its temporary name. No other pack relies on such a one. */
        if (path_name(stem)[0] == '.' || !pack_is_whole(repo, stem))
                return LOSS_NONE;
        scoped(git_odb_free) git_odb *pack = odb_new();
        scoped(git_odb_free) git_odb *other_packs = odb_open(repo, false, stem);
        scoped(git_odb_free) git_odb *others = odb_open(repo, true, stem);
        PackCheck check = { repo, other_packs, others, now_monotonic_ms() + VERIFY_MS };
        bool spare = pack_add(repo, pack, stem) && git_odb_foreach(pack, pack_check_object, &check) == 0;
        return spare ? LOSS_NONE : LOSS_REPOSITORY;
}

Loss objects_loss(Repo *repo, const char *inside, bool folder) {
        const char *name = inside + strlen("objects/");
        if (folder)
                return strlen(name) == 2 || strcasecmp(name, "pack") == 0 ? LOSS_REPOSITORY : LOSS_NONE;

        scoped_free char *stem = pack_stem(inside);
        if (stem)
                return pack_loss(repo, stem);

        /* A longer name is of a repository with SHA-256, which libgit2 cannot read: git gc is asked about there. */
        if (strlen(name) < HEX_DIGITS + 1 || name[2] != '/')
                return LOSS_NONE;
        git_oid id;
        scoped_free char *hex = xasprintf("%.2s%s", name, name + 3);
        if (strlen(hex) > HEX_DIGITS || git_oid_fromstr(&id, hex) < 0)
                return LOSS_REPOSITORY;
        objects_open(repo);
        return odb_reads(repo->packed, &id) ? LOSS_NONE : object_loss(repo, &id);
}
