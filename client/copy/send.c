/* The tree is walked once to measure it and once to send it. guest.sh says what the archive holds. */
#include "client/copy/send.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "client/catalogue/untrusted.h"
#include "client/copy/git-settings.h"
#include "client/copy/history.h"
#include "client/copy/repository.h"
#include "client/copy/sender.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/units.h"

#define NAMES_SHOWN 10
#define GIT_FILE_BYTES (4 * MIB)

typedef enum Fate {
        FATE_HIDDEN,
        FATE_COMMITTED, /* hidden, but in the history */
        FATE_NESTED_GIT,
        FATE_UNREADABLE,
        FATE_PASSED_OVER,
        FATE_SENT,
} Fate;

static const char *const fate_words[FATE_PASSED_OVER] = {
        [FATE_HIDDEN] = "Hidden, and left out",
        [FATE_COMMITTED] = "Warning: git tracks these, so they cannot be hidden, and go as last committed",
        [FATE_NESTED_GIT] = "Nested repositories go as plain files, without",
        [FATE_UNREADABLE] = "Left out, since you may not read them",
};

typedef struct Sending {
        const Copy *copy;
        git_tree *head;
        git_index *index; /* set while files that git ignores are left out */
        Sender *sender;   /* NULL while measuring */
        uint64_t bytes;
        size_t files;
        json_t *noted[FATE_PASSED_OVER];
} Sending;

DEFINE_SCOPED(FILE, fclose);

static void sending_clear(Sending *sending) {
        git_tree_free(sending->head);
        git_index_free(sending->index);
        for (size_t i = 0; i < N_ELEMENTS(sending->noted); i++)
                json_decref(sending->noted[i]);
}

static bool is_committed(const Sending *sending, const char *path) {
        scoped(git_tree_entry_free) git_tree_entry *entry = NULL;
        return sending->head && git_tree_entry_bypath(&entry, sending->head, path) == 0;
}

static bool is_ignored(const Sending *sending, const char *path, bool is_folder) {
        scoped_free char *asked = xasprintf("%s%s", path, is_folder ? "/" : "");
        int ignored = 0;
        git_ignore_path_is_ignored(&ignored, sending->copy->repository, asked);
        return ignored && (is_folder ? git_index_find_prefix : git_index_find)(NULL, sending->index, asked) < 0;
}

static Fate fate_of(const Sending *sending, const WalkEntry *entry) {
        mode_t mode = entry->status.st_mode;
        if (name_is_git(entry->name))
                return streq(entry->path, ".git") ? FATE_PASSED_OVER : FATE_NESTED_GIT;
        if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
                return FATE_PASSED_OVER;
        if (hidden_matches(&sending->copy->review.hidden, entry->path, S_ISDIR(mode)))
                return is_committed(sending, entry->path) ? FATE_COMMITTED : FATE_HIDDEN;
        if (sending->index && is_ignored(sending, entry->path, S_ISDIR(mode)))
                return FATE_PASSED_OVER;
        if (!S_ISLNK(mode) && faccessat(entry->parent, entry->name, S_ISDIR(mode) ? R_OK | X_OK : R_OK, 0) < 0)
                return FATE_UNREADABLE;
        return FATE_SENT;
}

static int visit(const WalkEntry *entry, void *userdata, Error *error) {
        Sending *sending = userdata;
        Fate fate = fate_of(sending, entry);
        if (sending->sender && fate < FATE_PASSED_OVER)
                json_array_append_new(sending->noted[fate], json_string_nocheck(entry->path));
        if (fate != FATE_SENT)
                return WALK_SKIP;

        sending->files += !S_ISDIR(entry->status.st_mode);
        sending->bytes += S_ISREG(entry->status.st_mode) ? (uint64_t)entry->status.st_size : 0;
        scoped_free char *name = xasprintf("tree/%s", entry->path);
        return sending->sender ? sender_add_entry(sending->sender, name, entry, error) : 0;
}

static int go_through(Sending *sending, Error *error) {
        sending->files = sending->bytes = 0;
        return walk(sending->copy->path, visit, sending, error);
}

/* Installed packages are worth having, and gigabytes of build output are not. */
static int measure(Sending *sending, Error *error) {
        int r = go_through(sending, error);
        uint64_t all = sending->bytes;
        if (r < 0 || all <= LIMIT_COPY_IGNORED_BYTES || !sending->copy->repository ||
            git_repository_index(&sending->index, sending->copy->repository) < 0 ||
            (r = go_through(sending, error)) < 0)
                return r;

        if (all > sending->bytes + LIMIT_COPY_IGNORED_BYTES) {
                say("The files that git ignores are %s, and are left out.", size_format(all - sending->bytes).text);
        } else {
                git_index_free(ptr_move(&sending->index));
                sending->bytes = all;
        }
        return 0;
}

static int add_text(const Sending *sending, const char *name, const char *text, Error *error) {
        scoped_free char *path = xasprintf("tree/.git/%s", name);
        return sender_add_data(sending->sender, path, text, strlen(text), error);
}

static int add_if_there(const Sending *sending, const char *name, Error *error) {
        scoped_free char *text = NULL;
        const char *folder = git_repository_commondir(sending->copy->repository);
        return untrusted_read(folder, name, GIT_FILE_BYTES, &text, NULL, &(Error){ 0 }) < 0
                       ? 0
                       : add_text(sending, name, text, error);
}

static int add_committed(const Sending *sending, Error *error) {
        scoped_free char *list = NULL;
        size_t size;
        FILE *stream = must(open_memstream(&list, &size));
        for (size_t i = 0; i < json_array_size(sending->noted[FATE_COMMITTED]); i++)
                fprintf(stream, "%s%c", json_string_value(json_array_get(sending->noted[FATE_COMMITTED], i)), '\0');
        fclose(stream);
        return sender_add_data(sending->sender, "committed", list, size, error);
}

/* The references were read before the pack was made, so it has all that they name. */
static int add_repository(const Sending *sending, const char *head, const char *references, FILE *pack, Error *error) {
        scoped(git_config_free) git_config *local = repository_own_settings(sending->copy->repository);
        scoped_free char *settings = local ? git_settings_harmless(local) : xstrdup("");
        int r = add_text(sending, "HEAD", head, error);
        if (r == 0)
                r = add_text(sending, "packed-refs", references, error);
        if (r == 0)
                r = add_text(sending, "config", settings, error);
        if (r == 0)
                r = add_if_there(sending, "shallow", error);
        if (r == 0)
                r = add_if_there(sending, "info/exclude", error);
        if (r == 0)
                r = add_committed(sending, error);
        return r < 0 ? r : sender_add_fd(sending->sender, "pack", fileno(pack), error);
}

static int pack_history(Sending *sending, FILE **pack, Error *error) {
        git_repository *repository = sending->copy->repository;
        scoped(git_commit_free) git_commit *commit = NULL;
        git_oid id;
        if (git_reference_name_to_id(&id, repository, "HEAD") == 0 && git_commit_lookup(&commit, repository, &id) == 0)
                git_commit_tree(&sending->head, commit);
        *pack = tmpfile();
        return *pack ? history_pack(repository, *pack, error)
                     : error_system(error, errno, "cannot make a temporary file");
}

static void tell_notes(const Sending *sending) {
        for (size_t i = 0; i < N_ELEMENTS(sending->noted); i++) {
                json_auto_t *shown = json_array();
                size_t count = json_array_size(sending->noted[i]);
                for (size_t j = 0; j < MIN(count, NAMES_SHOWN); j++)
                        json_array_append(shown, json_array_get(sending->noted[i], j));
                if (count > NAMES_SHOWN)
                        json_array_append_new(shown, json_sprintf("and %zu more", count - NAMES_SHOWN));
                scoped_free char *names = texts_join(shown, ", ");
                if (count > 0)
                        say("%s: %s", fate_words[i], names);
        }
}

static int stream(Sending *sending, const char *head, const char *references, FILE *pack, Error *error) {
        scoped(guest_script_free) GuestScript *script = NULL;
        int r = copy_act(sending->copy, "receive", NULL, 0, &script, error);
        if (r < 0)
                return r;

        scoped(sender_free) Sender *sender = sender_new(script, sending->bytes + (pack ? (uint64_t)ftello(pack) : 0));
        sending->sender = sender;
        r = go_through(sending, error);
        if (r == 0 && pack)
                r = add_repository(sending, head, references, pack, error);
        if (r == 0)
                r = sender_add_data(sender, "complete", "", 0, error);
        sending->sender = NULL;
        return r < 0 ? r : sender_finish(sender, error);
}

int copy_send(Copy *copy, Error *error) {
        __attribute__((cleanup(sending_clear))) Sending sending = { copy };
        for (size_t i = 0; i < N_ELEMENTS(sending.noted); i++)
                sending.noted[i] = json_array();

        say("Copying %s into the sandbox.", copy->path);
        if (repository_open(copy->path, &copy->repository, &copy->no_repository) < 0)
                say("It goes without its history: %s.", copy->no_repository.message);

        scoped(fclose) FILE *pack = NULL;
        scoped_free char *head = NULL, *references = NULL;
        int r = copy->repository ? history_references(copy->repository, &head, &references, error) : 0;
        if (r == 0 && copy->repository)
                r = pack_history(&sending, &pack, error);
        if (r == 0)
                r = measure(&sending, error);
        if (r == 0)
                r = stream(&sending, head, references, pack, error);
        if (r < 0)
                return error_prefix(error, "cannot copy %s", copy->path);

        tell_notes(&sending);
        say("Copied %zu file%s, %s%s.", sending.files, sending.files == 1 ? "" : "s", size_format(sending.bytes).text,
            pack ? ", and the history" : "");
        return 0;
}
