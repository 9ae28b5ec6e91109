#include "client/personal/deliver.h"

#include <poll.h>
#include <string.h>

#include "client/print.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define STATE ".local/state/sbx"
#define WORDS_BYTES 1000 /* of what the guest says, on each stream */
#define SLACK_MS 10000

/* STATE/host holds what was sent last, by which a guest's own edits are known. Processes are slow under emulation, so
 * each step handles all files at once. It prints the files that it kept. */
static const char script[] =
        "set -eu\n"
        "mkdir -p ~/" STATE "/host\n"
        "cd ~/" STATE "\n"
        "exec 9>lock\n"
        "flock 9\n"
        "rm -rf new\n"
        "mkdir new\n"
        "tar -xmf - -C new\n"
        "find new host -type f -printf '%P\\0' >names\n"
        "declare -A new=() host=() home=() skeleton=()\n"
        "load() {\n"
        "  local -n sums=$1\n"
        "  env -C \"$2\" xargs -r0 sha256sum -z -- <names >sums 2>/dev/null || true\n"
        "  while IFS= read -rd '' line; do sums[${line:66}]=${line::64}; done <sums\n"
        "}\n"
        "load new new; load host host; load home ~; load skeleton /etc/skel\n"
        "[[ ${#new[@]} == \"$1\" ]] || { echo 'some files did not arrive' >&2; exit 1; }\n"
        "for name in \"${!host[@]}\"; do\n"
        "  [[ ${new[$name]-} || ${home[$name]-} != \"${host[$name]}\" ]] || printf '%s\\0' \"$name\"\n"
        "done >gone\n"
        "for name in \"${!new[@]}\"; do\n"
        "  now=${home[$name]-}\n"
        "  if [[ ${new[$name]} == \"${host[$name]-}\" || ${new[$name]} == \"$now\" ]]; then continue\n"
        "  elif [[ ! -e ~/$name || $now == \"${host[$name]-no}\" || $now == \"${skeleton[$name]-no}\" ]]; then\n"
        "    printf '%s\\0' \"$name\" >&3\n"
        "  else printf ' ~/%s' \"$name\"; fi\n"
        "done 3>wanted\n"
        "env -C ~ xargs -r0 rm -f -- <gone\n"
        "env -C new xargs -r0 cp --parents --remove-destination -t ~ -- <wanted\n"
        "rm -rf host names sums gone wanted\n"
        "mv new host\n";

typedef struct Delivery {
        Link *stream;
        struct evbuffer *unsent;
        char untrusted_kept[WORDS_BYTES + 1], untrusted_complaint[WORDS_BYTES + 1];
        bool ended;
} Delivery;

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

int deliver_start(Link *link, const char *sandbox, size_t n_files, char **id, Error *error) {
        /* The script is in a variable so that the list of sessions stays readable. */
        json_t *params = json_pack("{ss s[sssso] s{ss} ss si}", "sandbox", sandbox, "command", "/bin/bash", "-c",
                                   "eval \"$COPY_HOST_CONFIG\"", "sbxctl", json_sprintf("%zu", n_files), "env",
                                   "COPY_HOST_CONFIG", script, "cwd", "/", "timeout", LIMIT_PERSONAL_SECONDS);
        json_auto_t *session = NULL;
        int r = link_call_slow(link, "session.start", params, &session, error);
        if (r == 0)
                *id = xstrdup(text_of(session, "id"));
        return r;
}

static void words_add(char *words, const char *more, size_t size) {
        strncat(words, more, MIN(size, WORDS_BYTES - strlen(words)));
}

static int frame_take(Delivery *delivery, uint8_t type, const char *payload, size_t size, Error *error) {
        if (type == FRAME_OUTPUT || type == FRAME_ERROR_OUTPUT)
                words_add(type == FRAME_OUTPUT ? delivery->untrusted_kept : delivery->untrusted_complaint, payload,
                          size);
        if (type != FRAME_EXIT && type != FRAME_ERROR)
                return 0;

        delivery->ended = true;
        json_auto_t *end = json_loadb(payload, size, 0, NULL);
        if (type == FRAME_ERROR)
                return error_set(error, EIO, NULL, "%s", text_of(end, "message"));
        const char *complaint = delivery->untrusted_complaint;
        unsigned status = (unsigned)json_get_uint(end, "status");
        return status == 0 ? 0
                           : error_set(error, EIO, NULL, "the guest ended with status %u%s%.*s", status,
                                       *complaint ? ", and said: " : "", (int)strcspn(complaint, "\n"), complaint);
}

static int frames_take(Delivery *delivery, Error *error) {
        struct evbuffer *input = delivery->stream->input;
        uint8_t type;
        size_t size;
        int r = 0, whole = 0;
        while (r == 0 && !delivery->ended && (whole = frame_next(input, &type, &size)) > 0) {
                r = frame_take(delivery, type, size ? (char *)evbuffer_pullup(input, (ssize_t)size) : "", size, error);
                evbuffer_drain(input, size);
        }
        return whole < 0 ? error_set(error, whole, NULL, "the guest sent too long a frame") : r;
}

static int take_turn(Delivery *delivery, uint64_t deadline, Error *error) {
        size_t size = MIN(evbuffer_get_length(delivery->unsent), LIMIT_FRAME_BYTES);
        struct pollfd ready = { delivery->stream->fd, size ? POLLIN | POLLOUT : POLLIN };
        uint64_t now = now_monotonic_ms();
        if (now >= deadline || poll(&ready, 1, (int)(deadline - now)) == 0)
                return error_set(error, ETIMEDOUT, NULL, "the guest took more than %d s", LIMIT_PERSONAL_SECONDS);

        if (ready.revents & POLLOUT) {
                ssize_t n = send_nowait(ready.fd, evbuffer_pullup(delivery->unsent, (ssize_t)size), size);
                evbuffer_drain(delivery->unsent, (size_t)MAX(n, 0));
        }
        int r = ready.revents & ~POLLOUT ? link_receive(delivery->stream, error) : 0;
        return r < 0 ? r : frames_take(delivery, error);
}

int deliver_finish(const Link *link, const char *sandbox, const char *session, const char *archive, size_t size,
                   Error *error) {
        scoped(link_free) Link *stream = link_new(link->socket);
        scoped(evbuffer_free) struct evbuffer *unsent = must(evbuffer_new());
        for (size_t done = 0; done < size; done += LIMIT_FRAME_BYTES)
                frame_add(unsent, FRAME_INPUT, archive + done, MIN(size - done, LIMIT_FRAME_BYTES));
        frame_add(unsent, FRAME_INPUT_END, NULL, 0);

        Delivery delivery = { stream, unsent };
        uint64_t deadline = now_monotonic_ms() + UINT64_C(1000) * LIMIT_PERSONAL_SECONDS + SLACK_MS;
        int r = link_call(stream, "session.attach", json_pack("{ss ss}", "sandbox", sandbox, "session", session), NULL,
                          error);
        if (r == 0)
                r = frames_take(&delivery, error);
        while (r == 0 && !delivery.ended)
                r = take_turn(&delivery, deadline, error);
        if (r == 0 && *delivery.untrusted_kept)
                say("Kept what the sandbox has changed; yours are in its ~/" STATE "/host. It names:%s",
                    delivery.untrusted_kept);
        return r;
}
