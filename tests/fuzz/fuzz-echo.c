/* Masking. The first byte picks the framing, the second the size of the pieces, and the rest is a body. */
#include "daemon/gate/credentials/mask.h"
#include "tests/unit/heads.h"

#define VALUE "abab/ab"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        static const char *const responses[] = { "200", "101", "200\ncontent-type: application/grpc",
                                                 "200\ncontent-type: application/vnd.amazon.eventstream" };
        if (size < 3)
                return 0;

        Head head = { 0 };
        Echoes echoes;
        struct evbuffer *in = evbuffer_new(), *out = evbuffer_new();
        Mask *mask = mask_new();
        size_t kind = data[0] % N_ELEMENTS(responses), step = 1 + (size_t)data[1];
        echoes_init(&echoes, VALUE);
        mask_add_echoes(mask, &echoes);
        mask_head(mask, head_from_text(&head, responses[kind]));
        for (size_t at = 2; at < size; at += step) {
                evbuffer_add(in, data + at, MIN(step, size - at));
                mask_body(mask, in, out, at + step >= size);
        }

        /* With framing, a value that spans two messages is no echo. */
        const uint8_t *shown = evbuffer_pullup(out, -1);
        if (evbuffer_get_length(out) != size - 2 || (kind == 0 && memmem(shown, size - 2, VALUE, strlen(VALUE))))
                abort();
        for (size_t i = 2; i < size; i++)
                if (shown[i - 2] != data[i] && shown[i - 2] != '*')
                        abort();

        mask_free(mask);
        echoes_clear(&echoes);
        head_clear(&head);
        evbuffer_free(in);
        evbuffer_free(out);
        return 0;
}
