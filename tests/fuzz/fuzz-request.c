/* What the gate reads in a request's head: its path, its query, its credentials and an AWS signature. */
#include "daemon/gate/credentials/narrow.h"
#include "daemon/gate/credentials/sigv4.h"
#include "daemon/gate/credentials/swap.h"
#include "tests/unit/heads.h"

#define VALUE "\1real" /* no input holds a control character */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_rules(const Head *head) {
        json_auto_t *rules = json_pack("[{ss s[s] s[s]}]", "host", "a.test", "methods", "GET", "paths", "/mine/*a*");
        scoped_free char *path = must(strndup(head->path, strcspn(head->path, "?")));
        if (narrow_check(rules, "a.test", 443, head, NULL) == 0 &&
            (strstr(path, "/../") || strcasestr(path, "/%2e%2e/")))
                abort();
}

static void check_swap(Head *head) {
        Binding binding = { { { "TOKEN", "fake" }, { "AWS", "AKIAFAKE", .aws = true } }, .count = 2 };
        if (swap_find(&binding, head, NULL) < 0)
                return;
        binding.secrets[0].value = binding.secrets[0].used ? VALUE : NULL;
        free(swap_apply(&binding, head));
        for (size_t i = 0; i < head->n_fields; i++)
                if (strstr(head->fields[i].value, VALUE) && !ends_with(head->fields[i].value, VALUE))
                        abort();

        Sigv4 sigv4;
        if (!binding.secrets[1].used || sigv4_parse(head, &sigv4, NULL) < 0)
                return;
        struct evbuffer *body = evbuffer_new();
        sigv4_sign(&sigv4, &(AwsKey){ "AKIAREAL", "key", "session" }, 0, head, body);
        evbuffer_free(body);
        if (!field_value_is_valid(head_get(head, "authorization")))
                abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        scoped_free char *text = must(strndup((const char *)data, size));
        for (char *c = text; *c; c++)
                if (((uint8_t)*c < ' ' && *c != '\n' && *c != '\t') || *c == 0x7f)
                        *c = '?';

        Head head = { 0 };
        check_rules(head_from_text(&head, text));
        check_swap(&head);
        head_clear(&head);
        return 0;
}
