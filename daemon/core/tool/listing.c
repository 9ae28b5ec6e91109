#include "daemon/core/tool/listing.h"

#include <openssl/sha.h>
#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/network.h"
#include "daemon/core/tool/errand.h"
#include "daemon/core/tool/job.h"
#include "daemon/core/tool/nature.h"
#include "daemon/core/tool/offer.h"
#include "daemon/store/tools.h"

#define VERSION_BYTES 12
#define TOOLS_BYTES (LIMIT_TOOL_RESULT_BYTES - 64 * KIB) /* the rest is for `unavailable` */
#define QUIET_MS 500                                     /* between two listings for one watch */
#define RETRY_FIRST_MS 2000
#define RETRY_MAX_MS 60000

/* One errand for each of a sandbox's servers, all at once, so that a slow one holds up no other. */
typedef struct Round {
        json_t *servers;
        Errand *errands[LIMIT_SANDBOX_TOOL_SERVERS]; /* NULL for a server that is not connected */
        size_t count;
        uint64_t stamp;
} Round;

static void round_clear(Round *round) {
        for (size_t i = 0; i < round->count; i++)
                if (round->errands[i])
                        errand_release(round->errands[i]);
        json_decref(round->servers);
}
#define scoped_round __attribute__((cleanup(round_clear))) Round

static int round_start(Machine *machine, ErrandKind kind, Round *round, Error *error) {
        Sandbox *sandbox = machine->sandbox;
        round->stamp = tool_servers_stamp(sandbox);
        if (network_is(sandbox, "offline"))
                return 0;

        int r = store_tool_use_list(sandbox->daemon->store, sandbox->id, NULL, &round->servers, error);
        round->count = MIN(json_array_size(round->servers), N_ELEMENTS(round->errands));
        for (size_t i = 0; r == 0 && i < round->count; i++) {
                json_t *server = json_array_get(round->servers, i);
                AuditEntry entry = { "tool", "list", tool_server_name(server), "allow", "policy" };
                if (tool_server_check_connected(sandbox->daemon, server, NULL) < 0)
                        continue;
                r = kind == ERRAND_LIST ? audit_record_many(sandbox, &entry, 1, error) : 0;
                if (r == 0)
                        round->errands[i] = errand_start_for(machine, server, kind, NULL);
        }
        return r;
}

typedef struct Tally {
        size_t running, succeeded, failed;
} Tally;

static Tally round_tally(const Round *round) {
        Tally tally = { 0 };
        for (size_t i = 0; i < round->count; i++) {
                const Errand *errand = round->errands[i];
                if (errand)
                        (*(!errand->done ? &tally.running : errand->result ? &tally.succeeded : &tally.failed))++;
        }
        return tally;
}

static bool round_is_void(const Round *round, const Sandbox *sandbox) {
        return task_is_cancelled() || round->stamp != tool_servers_stamp(sandbox);
}

static int tools_add(const json_t *server, const json_t *found, json_t *tools, Error *error) {
        json_auto_t *offers = json_array();
        for (size_t i = 0; i < json_array_size(found); i++) {
                const json_t *tool = json_array_get(found, i);
                json_auto_t *offer = tool_offer(tool_server_name(server), tool);
                if (offer && tool_server_judge(server, json_get_string(tool, "name")) != TOOL_DENY)
                        json_array_append(offers, offer);
        }
        if (json_dumpb(tools, NULL, 0, JSON_COMPACT) + json_dumpb(offers, NULL, 0, JSON_COMPACT) > TOOLS_BYTES)
                return error_set(error, EDQUOT, "The user can deny some, or disable a server.",
                                 "there is no room for the tools of '%s'", tool_server_name(server));
        json_array_extend(tools, offers);
        return 0;
}

static int server_add(Sandbox *sandbox, const json_t *server, const Errand *errand, json_t *tools, Error *error) {
        static const Error late = { ETIMEDOUT, "it has not listed its tools yet" };
        if (!errand)
                return tool_server_check_connected(sandbox->daemon, server, error);
        if (!errand->result)
                return errand_report(sandbox, tool_server_name(server), 0, errand->done ? &errand->error : &late,
                                     error);
        if (sandbox->machine)
                tool_nature_learn(sandbox->machine, server, json_object_get(errand->result, "tools"));
        return tools_add(server, json_object_get(errand->result, "tools"), tools, error);
}

static json_t *listing_make(Sandbox *sandbox, const Round *round) {
        json_t *tools = json_array(), *unavailable = json_array();
        for (size_t i = 0; i < round->count; i++) {
                Error why;
                if (server_add(sandbox, json_array_get(round->servers, i), round->errands[i], tools, &why) < 0)
                        json_array_append_new(unavailable, json_sprintf("%s. %s", why.message, why.hint));
        }

        json_t *listing = json_pack("{so so}", "tools", tools, "unavailable", unavailable);
        scoped_free char *text = must(json_dumps(listing, JSON_COMPACT));
        uint8_t digest[SHA256_DIGEST_LENGTH];
        char version[2 * VERSION_BYTES + 1];
        hex_encode(SHA256((const uint8_t *)text, strlen(text), digest), VERSION_BYTES, version);
        json_object_set_new(listing, "version", json_string(version));
        return listing;
}

/* *whole says whether every server that was asked has answered. */
static int listing_gather(Machine *machine, json_t **listing, bool *whole, Error *error) {
        Sandbox *sandbox = machine->sandbox;
        while (!task_is_cancelled() && !machine->halting) {
                scoped_round round = { 0 };
                int r = round_start(machine, ERRAND_LIST, &round, error);
                if (r < 0)
                        return r;

                uint64_t deadline = deadline_in(UINT64_C(1000) * LIMIT_TOOL_LIST_SECONDS);
                while (round_tally(&round).running > 0 && !round_is_void(&round, sandbox) &&
                       task_wait(&sandbox->changed, deadline))
                        continue;
                if (round_is_void(&round, sandbox))
                        continue;

                *whole = round_tally(&round).running + round_tally(&round).failed == 0;
                *listing = listing_make(sandbox, &round);
                return 0;
        }
        return error_set(error, ECANCELED, NULL, "the call was cancelled");
}

int tool_listing_send(Machine *machine, const char *id, Error *error) {
        scoped(tool_job_close) ToolJob *job = NULL;
        json_auto_t *listing = NULL;
        bool whole;
        int r = tool_job_open(machine->sandbox, id, &job, error);
        if (r == 0)
                r = listing_gather(machine, &listing, &whole, error);
        return r < 0 ? r : tool_job_deliver(job, listing, error);
}

/* Waits for a reason to list again. After a failure the time is one, and the pauses then grow. */
static void watches_await(Sandbox *sandbox, const Round *watches, bool whole, uint64_t *retry_ms) {
        uint64_t quiet_until = deadline_in(QUIET_MS), due = 0;
        while (!round_is_void(watches, sandbox)) {
                Tally tally = round_tally(watches);
                if (tally.succeeded > 0)
                        due = quiet_until;
                else if (!due && (!whole || tally.failed > 0))
                        due = deadline_in(*retry_ms);
                if (!task_wait(&sandbox->changed, due)) {
                        *retry_ms = tally.succeeded > 0 ? RETRY_FIRST_MS : MIN(2 * *retry_ms, RETRY_MAX_MS);
                        return;
                }
        }
}

int tool_listing_watch(Machine *machine, const char *version, json_t **result, Error *error) {
        scoped(tool_job_close) ToolJob *job = NULL;
        uint64_t retry_ms = RETRY_FIRST_MS;
        int r = tool_job_open(machine->sandbox, NULL, &job, error);
        while (r == 0) {
                /* The watches come first, so that no change falls between them and the list. */
                scoped_round watches = { 0 };
                json_t *listing = NULL;
                bool whole = false;
                r = round_start(machine, ERRAND_WATCH, &watches, error);
                if (r == 0)
                        r = listing_gather(machine, &listing, &whole, error);
                json_auto_t *current = json_incref(json_object_get(listing, "version"));
                json_decref(listing);
                if (r == 0 && !streq(json_string_value(current), version)) {
                        *result = json_pack("{sO}", "version", current);
                        return 0;
                }
                if (r == 0)
                        watches_await(machine->sandbox, &watches, whole, &retry_ms);
        }
        return r;
}

static json_t *tools_for_user(const json_t *server, json_t *found) {
        json_t *tools = json_array();
        for (size_t i = 0; i < json_array_size(found); i++) {
                json_t *tool = json_array_get(found, i);
                const char *name = json_get_string(tool, "name");
                json_auto_t *offer = tool_offer(tool_server_name(server), tool);
                if (!name)
                        continue;
                json_object_update_new(tool,
                                       json_pack("{ss sb}", "decision", tool_decisions[tool_server_judge(server, name)],
                                                 "offered", offer != NULL));
                json_array_append(tools, tool);
        }
        return tools;
}

static int list_once(Daemon *daemon, const Owner *owner, json_t *server, const char *instance, json_t **tools,
                     Error *error) {
        Condition finished = { 0 };
        scoped(errand_release) Errand *errand =
                errand_start(daemon, owner, server, instance, ERRAND_LIST, NULL, &finished);
        while (!errand->done && !task_is_cancelled())
                task_wait(&finished, 0);
        if (!errand->done)
                return error_set(error, ECANCELED, NULL, "the call was cancelled");
        if (!errand->result)
                return error_copy(error, &errand->error);
        *tools = tools_for_user(server, json_object_get(errand->result, "tools"));
        return 0;
}

int tool_listing_of_server(Daemon *daemon, const Owner *owner, const char *name, json_t **tools, Error *error) {
        json_auto_t *server = NULL;
        int r = tool_server_get(daemon, owner->uid, name, &server, error);
        if (r == 0)
                r = audit_record_for(daemon, owner->uid, NULL, &(AuditEntry){ "tool", "list", name, "allow", "user" },
                                     error);
        if (r < 0)
                return r;

        char instance[ID_SIZE];
        random_hex(instance, sizeof(instance));
        broker_hold(daemon, owner->uid);
        r = list_once(daemon, owner, server, instance, tools, error);
        broker_stop_instance(daemon, owner->uid, instance);
        broker_release(daemon, owner->uid);
        return r == -ENOKEY ? error_set(error, EACCES, error->hint, "%s", error->message) : r;
}
