/* An echo can be split between two pieces of a body, so the end of a piece may have to wait for the next. What waits
 * must not depend on the secret: a guest that has an origin serve its guesses could otherwise read the secret off the
 * sizes of the pieces, a byte at a time. So the last word waits, whatever it is, unless a message ends with it. */
#include "daemon/gate/credentials/mask.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "daemon/gate/credentials/framing.h"
#include "daemon/gate/credentials/uri.h"
#include "proto/limits.h"

#define PIECE_BYTES (64 * KIB)

typedef struct Pattern {
        const char *text;
        size_t size;
} Pattern;

struct Mask {
        Pattern *patterns;
        size_t n_patterns;
        size_t longest;
        bool any_text; /* a pattern is more than a word, so only a control character ends what waits */
        Framing framing;

        /* What waits, as it came and as it will be shown: one echo may lie inside another that is not whole yet. */
        char *raw, *shown;
        size_t held;
};

/* Takes over `text`. */
static void echoes_add(Echoes *echoes, char *text) {
        if (echoes->count > 0 && streq(text, echoes->texts[0]))
                free(text);
        else
                echoes->texts[echoes->count++] = text;
}

/* The digits that depend on the value alone, when `offset` other bytes come before it. */
static char *base64_core(const char *value, size_t offset) {
        scoped_free char *shifted = xasprintf("%*s%s", (int)offset, "", value);
        scoped_free char *encoded = base64_encode(shifted, strlen(shifted));
        encoded[strlen(shifted) * 8 / 6] = '\0';
        return xstrdup(encoded + (offset * 8 + 5) / 6);
}

static char *json_escaped(const char *value) {
        char *text = xcalloc(strlen(value) + 1, 2), *end = text;
        for (; *value; value++) {
                if (strchr("\"\\/", *value))
                        *end++ = '\\';
                *end++ = *value;
        }
        return text;
}

void echoes_init(Echoes *echoes, const char *value) {
        *echoes = (Echoes){ 0 };
        if (!value || strlen(value) < LIMIT_UNMASKED_BYTES + 1)
                return;
        echoes_add(echoes, xstrdup(value));
        echoes_add(echoes, uri_encode(value, strlen(value), ""));
        echoes_add(echoes, json_escaped(value));
        for (size_t offset = 0; offset < 3; offset++)
                echoes_add(echoes, base64_core(value, offset));
}

void echoes_clear(Echoes *echoes) {
        for (size_t i = 0; i < echoes->count; i++) {
                explicit_bzero(echoes->texts[i], strlen(echoes->texts[i]));
                free(echoes->texts[i]);
        }
        *echoes = (Echoes){ 0 };
}

Mask *mask_new(void) {
        return xnew(Mask);
}

void mask_free(Mask *mask) {
        if (!mask)
                return;
        free(mask->patterns);
        free(mask->raw);
        free(mask->shown);
        free(mask);
}

static bool is_word_byte(uint8_t byte) {
        return isalnum(byte) || (byte && strchr("-._~+/=%\\", byte));
}

void mask_add(Mask *mask, const char *text) {
        if (!text[0])
                return;
        mask->patterns = xreallocarray(mask->patterns, mask->n_patterns + 1, sizeof(Pattern));
        mask->patterns[mask->n_patterns++] = (Pattern){ text, strlen(text) };
        mask->longest = MAX(mask->longest, strlen(text));
        for (; *text; text++)
                mask->any_text |= !is_word_byte((uint8_t)*text);
}

void mask_add_echoes(Mask *mask, const Echoes *echoes) {
        for (size_t i = 0; i < echoes->count; i++)
                mask_add(mask, echoes->texts[i]);
}

void mask_prepare_request(Head *request) {
        head_set(request, "Accept-Encoding", "identity");
        head_remove(request, "accept-charset");
        head_remove(request, "grpc-accept-encoding");
        head_remove(request, "connect-accept-encoding");
        head_remove(request, "sec-websocket-extensions");
        if (head_has_token(request, "te", "trailers"))
                head_set(request, "te", "trailers");
        else
                head_remove(request, "te");
}

int mask_check_response(const Head *response, Error *error) {
        static const char *const names[] = { "content-encoding", "transfer-encoding", "grpc-encoding",
                                             "connect-content-encoding", "sec-websocket-extensions" };
        static const char *const harmless[] = { "", "identity", "chunked", "none", "utf8", NULL };
        for (size_t i = 0; i < response->n_fields; i++) {
                const Field *field = &response->fields[i];
                for (size_t j = 0; j < N_ELEMENTS(names); j++) {
                        scoped_free char *coding =
                                strcasecmp(field->name, names[j]) == 0 ? name_fold(field->value) : NULL;
                        if (coding && !strv_contains(harmless, coding))
                                return error_set(
                                        error, EPROTO, "The request was carried out. Repeat it only if that is safe.",
                                        "the response is withheld: its %s could hide an echo of the secret", names[j]);
                }
        }
        return 0;
}

static void overwrite(const Mask *mask, const char *raw, char *shown, size_t size) {
        for (size_t i = 0; i < mask->n_patterns; i++) {
                const Pattern *pattern = &mask->patterns[i];
                for (const char *at = raw; (at = memmem(at, size - (size_t)(at - raw), pattern->text, pattern->size));
                     at++)
                        memset(shown + (at - raw), '*', pattern->size);
        }
}

static void mask_text(const Mask *mask, char *text) {
        scoped_free char *raw = xstrdup(text);
        if (raw)
                overwrite(mask, raw, text, strlen(raw));
}

void mask_head(Mask *mask, Head *response) {
        if (response->status == 101 || response->status >= 200)
                mask->framing = (Framing){ framing_of(response) };
        mask_text(mask, response->reason);
        for (size_t i = 0; i < response->n_fields; i++) {
                if (strcasecmp(response->fields[i].name, "content-length") == 0)
                        continue;
                mask_text(mask, response->fields[i].name);
                mask_text(mask, response->fields[i].value);
        }
}

static size_t last_word_size(const Mask *mask, const char *bytes, size_t size) {
        size_t length = 0;
        for (; length < MIN(size, mask->longest - 1); length++) {
                uint8_t byte = (uint8_t)bytes[size - 1 - length];
                if (mask->any_text ? byte < ' ' : !is_word_byte(byte))
                        break;
        }
        return length;
}

static void mask_piece(Mask *mask, struct evbuffer *in, struct evbuffer *out) {
        size_t fresh = MIN(evbuffer_get_length(in), PIECE_BYTES), size = mask->held + fresh;
        char *raw = xreallocarray(mask->raw, size, 1), *shown = xreallocarray(mask->shown, size, 1);
        evbuffer_remove(in, raw + mask->held, fresh);
        memcpy(shown + mask->held, raw + mask->held, fresh);
        overwrite(mask, raw, shown, size);

        bool message_ends = framing_advance(&mask->framing, (uint8_t *)raw + mask->held, fresh);
        size_t held = message_ends ? 0 : last_word_size(mask, raw, size);
        evbuffer_add(out, shown, size - held);

        /* An idle stream keeps no more than what waits. */
        mask->raw = xreallocarray(memmove(raw, raw + size - held, held), held + 1, 1);
        mask->shown = xreallocarray(memmove(shown, shown + size - held, held), held + 1, 1);
        mask->held = held;
}

void mask_body(Mask *mask, struct evbuffer *in, struct evbuffer *out, bool end) {
        if (mask->n_patterns == 0)
                evbuffer_add_buffer(out, in);
        while (evbuffer_get_length(in) > 0)
                mask_piece(mask, in, out);
        if (end && mask->held > 0) {
                evbuffer_add(out, mask->shown, mask->held);
                mask->held = 0;
        }
}
