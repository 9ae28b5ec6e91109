#include "daemon/gate/credentials/sigv4.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "daemon/gate/credentials/uri.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define HEX_SIZE (2 * SHA256_DIGEST_LENGTH + 1)
#define SCOPE_WORD "%63[-A-Za-z0-9_.]"

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

/* These take a path as it is. The others normalise it, and encode it a second time. */
static const char *const s3_services[] = { "s3", "s3-outposts", "s3-object-lambda", "s3express", NULL };
/* These may change on the way. */
static const char *const unsigned_fields[] = {
        "authorization", "connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", NULL,
};

static int payload_check(const Head *request, Sigv4 *sigv4, Error *error) {
        const char *hash = head_get(request, "x-amz-content-sha256");
        sigv4->needs_body = !hash;
        if (!hash)
                return 0;
        if (starts_with(hash, "STREAMING-AWS4-"))
                return error_set(
                        error, ENOTSUP,
                        "Turn off the client's chunked encoding or payload signing, so that x-amz-content-sha256 is a hash or UNSIGNED-PAYLOAD.",
                        "signed chunks and events cannot be signed again, since bodies are never rewritten");

        bool known = streq(hash, "UNSIGNED-PAYLOAD") || streq(hash, "STREAMING-UNSIGNED-PAYLOAD-TRAILER") ||
                     (strlen(hash) == HEX_SIZE - 1 && strspn(hash, "0123456789abcdefABCDEF") == HEX_SIZE - 1);
        if (!known || head_count(request, "x-amz-content-sha256") > 1)
                return error_set(error, EINVAL, "Send one, with a hash or UNSIGNED-PAYLOAD.",
                                 "x-amz-content-sha256 is malformed");
        return 0;
}

int sigv4_parse(const Head *request, Sigv4 *sigv4, Error *error) {
        const char *authorization = head_get(request, "authorization");
        if (!authorization || !starts_with(authorization, ALGORITHM " "))
                return error_set(error, ENOTSUP, "Have the client use Signature Version 4 and a regional endpoint.",
                                 "only " ALGORITHM " can be signed again");

        const char *credential = strstr(authorization, "Credential="),
                   *fields = strstr(authorization, "SignedHeaders=");
        int scope_end = 0, fields_end = 0;
        if (!credential || !fields ||
            sscanf(credential, "Credential=%*[^/,]/%*8[0-9]/" SCOPE_WORD "/" SCOPE_WORD "/aws4_request%n",
                   sigv4->region, sigv4->service, &scope_end) != 2 ||
            scope_end == 0 || sscanf(fields, "SignedHeaders=%4095[^, ]%n", sigv4->signed_fields, &fields_end) != 1 ||
            !strchr(", ", fields[fields_end]))
                return error_set(error, EINVAL, "It needs a Credential with a scope, and SignedHeaders.",
                                 "the AWS signature in Authorization is malformed");
        return payload_check(request, sigv4, error);
}

static void text_add(struct evbuffer *buffer, const char *text) {
        evbuffer_add(buffer, text, strlen(text));
}

/* Each byte is encoded once, however the client wrote it. */
static char *recode(const char *text, size_t size) {
        scoped_free char *decoded = uri_decode(text, size, &size);
        return uri_encode(decoded, size, "");
}

static void s3_path_add(struct evbuffer *canonical, const char *path) {
        while (*path == '/') {
                size_t length = strcspn(++path, "/?");
                scoped_free char *segment = recode(path, length);
                evbuffer_add_printf(canonical, "/%s", segment);
                path += length;
        }
}

static void normal_path_add(struct evbuffer *canonical, const char *path) {
        scoped_free char *normal = xcalloc(strlen(path) + 2, 1);
        size_t size = 0, length = 0;
        for (; *path == '/'; path += 1 + length) {
                length = strcspn(path + 1, "/?");
                if (length == 2 && starts_with(path, "/..")) {
                        while (size > 0 && normal[--size] != '/')
                                continue;
                } else if (length > 1 || (length == 1 && path[1] != '.')) {
                        memcpy(normal + size, path, 1 + length);
                        size += 1 + length;
                }
        }
        if (size == 0 || length == 0)
                normal[size++] = '/';
        scoped_free char *encoded = uri_encode(normal, size, "/");
        text_add(canonical, encoded);
}

/* A query's parameter, or a field. */
typedef struct Entry {
        char *name, *value;
        size_t rank; /* fields of one name keep their order */
} Entry;

typedef struct Entries {
        Entry *items;
        size_t count, capacity;
} Entries;

static void entries_add(Entries *entries, Entry entry) {
        if (entries->count == entries->capacity) {
                entries->capacity = MAX(16, 2 * entries->capacity);
                entries->items = xreallocarray(entries->items, entries->capacity, sizeof(Entry));
        }
        entries->items[entries->count++] = entry;
}

static void entries_clear(Entries *entries) {
        for (size_t i = 0; i < entries->count; i++) {
                free(entries->items[i].name);
                free(entries->items[i].value);
        }
        free(entries->items);
}

static int entry_compare(const void *left, const void *right) {
        const Entry *a = left, *b = right;
        int order = strcmp(a->name, b->name);
        if (order == 0)
                order = (a->rank > b->rank) - (a->rank < b->rank);
        return order != 0 ? order : strcmp(a->value, b->value);
}

static void entries_sort(Entries *entries) {
        if (entries->count > 0)
                qsort(entries->items, entries->count, sizeof(Entry), entry_compare);
}

static void query_add(struct evbuffer *canonical, const char *sent) {
        scoped_free char *spaced = xstrdup(sent);
        for (char *plus = spaced; (plus = strchr(plus, '+'));)
                *plus = ' ';

        Entries pairs = { 0 };
        QueryPair pair;
        for (const char *query = spaced; query_next(&query, "&", &pair);)
                entries_add(&pairs, (Entry){ recode(pair.name, pair.name_size), recode(pair.value, pair.value_size) });
        entries_sort(&pairs);
        for (size_t i = 0; i < pairs.count; i++)
                evbuffer_add_printf(canonical, "%s%s=%s", i > 0 ? "&" : "", pairs.items[i].name, pairs.items[i].value);
        entries_clear(&pairs);
}

static char *blanks_squeeze(const char *value) {
        char *text = xcalloc(strlen(value) + 1, 1), *end = text;
        while (*(value += strspn(value, " \t"))) {
                size_t length = strcspn(value, " \t");
                if (end > text)
                        *end++ = ' ';
                end = mempcpy(end, value, length);
                value += length;
        }
        return text;
}

static bool is_signed(const Sigv4 *sigv4, const char *name) {
        if (streq(name, "x-amz-date") || streq(name, "x-amz-security-token"))
                return true;
        scoped_free char *list = xasprintf(";%s;", sigv4->signed_fields), *item = xasprintf(";%s;", name);
        return strstr(list, item) && !strv_contains(unsigned_fields, name);
}

/* Adds the fields, and their names to `names`. */
static void fields_add(struct evbuffer *canonical, const Sigv4 *sigv4, const Head *request, struct evbuffer *names) {
        Entries fields = { 0 };
        entries_add(&fields, (Entry){ xstrdup("host"), xstrdup(request->authority) });
        for (size_t i = 0; i < request->n_fields; i++) {
                scoped_free char *name = xstrdup(request->fields[i].name);
                for (char *c = name; *c; c++)
                        *c = (char)tolower((uint8_t)*c);
                if (is_signed(sigv4, name))
                        entries_add(&fields, (Entry){ ptr_move(&name), blanks_squeeze(request->fields[i].value), i });
        }
        entries_sort(&fields);

        for (size_t i = 0; i < fields.count; i++) {
                const Entry *field = &fields.items[i];
                if (i > 0 && streq(field->name, field[-1].name)) {
                        evbuffer_add_printf(canonical, ",%s", field->value);
                } else {
                        evbuffer_add_printf(canonical, "\n%s:%s", field->name, field->value);
                        evbuffer_add_printf(names, "%s%s", i > 0 ? ";" : "", field->name);
                }
        }
        entries_clear(&fields);
}

/* Piece by piece, since making a long body contiguous would double it. */
static void buffer_hash(struct evbuffer *buffer, char hex[HEX_SIZE]) {
        EVP_MD_CTX *context = must(EVP_MD_CTX_new());
        bool ok = EVP_DigestInit_ex(context, EVP_sha256(), NULL);
        int count = evbuffer_peek(buffer, -1, NULL, NULL, 0);
        scoped_free struct evbuffer_iovec *pieces = xcalloc((size_t)count + 1, sizeof(*pieces));
        count = MIN(count, evbuffer_peek(buffer, -1, NULL, pieces, count));
        for (int i = 0; ok && i < count; i++)
                ok = EVP_DigestUpdate(context, pieces[i].iov_base, pieces[i].iov_len);

        uint8_t digest[SHA256_DIGEST_LENGTH];
        if (!ok || !EVP_DigestFinal_ex(context, digest, NULL))
                abort(); /* out of memory */
        EVP_MD_CTX_free(context);
        hex_encode(digest, sizeof(digest), hex);
}

/* Returns the names of the signed fields. */
static char *request_hash(const Sigv4 *sigv4, const Head *request, struct evbuffer *body, char hex[HEX_SIZE]) {
        scoped(evbuffer_free) struct evbuffer *canonical = must(evbuffer_new());
        scoped(evbuffer_free) struct evbuffer *names = must(evbuffer_new());
        evbuffer_add_printf(canonical, "%s\n", request->method);
        (strv_contains(s3_services, sigv4->service) ? s3_path_add : normal_path_add)(canonical, request->path);
        text_add(canonical, "\n");
        query_add(canonical, uri_query(request->path));
        fields_add(canonical, sigv4, request, names);
        evbuffer_add(names, "", 1);
        char *list = xstrdup((char *)evbuffer_pullup(names, -1));

        char body_hash[HEX_SIZE];
        if (sigv4->needs_body)
                buffer_hash(body, body_hash);
        evbuffer_add_printf(canonical, "\n\n%s\n%s", list,
                            sigv4->needs_body ? body_hash : head_get(request, "x-amz-content-sha256"));
        buffer_hash(canonical, hex);
        return list;
}

/* Each step's result is the next one's key. */
static void hmac_chain(const char *secret, const char *const *steps, char hex[HEX_SIZE]) {
        scoped_free char *first = xasprintf("AWS4%s", secret);
        uint8_t key[SHA256_DIGEST_LENGTH], next[SHA256_DIGEST_LENGTH];
        for (size_t i = 0; steps[i]; i++) {
                must(HMAC(EVP_sha256(), i == 0 ? (void *)first : key, (int)(i == 0 ? strlen(first) : sizeof(key)),
                          (const uint8_t *)steps[i], strlen(steps[i]), next, NULL));
                memcpy(key, next, sizeof(key));
        }
        hex_encode(key, sizeof(key), hex);
}

void sigv4_sign(const Sigv4 *sigv4, const AwsKey *key, time_t now, Head *request, struct evbuffer *body) {
        /* The host's time: the guest's clock may be wrong, and must not get a signature that is good next year. */
        struct tm utc;
        char moment[32], day[9];
        OPENSSL_gmtime(&now, &utc);
        snprintf(day, sizeof(day), "%04d%02d%02d", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday);
        snprintf(moment, sizeof(moment), "%sT%02d%02d%02dZ", day, utc.tm_hour, utc.tm_min, utc.tm_sec);
        head_set(request, "X-Amz-Date", moment);
        if (key->session_token)
                head_set(request, "X-Amz-Security-Token", key->session_token);
        else
                head_remove(request, "X-Amz-Security-Token");

        char hash[HEX_SIZE], signature[HEX_SIZE];
        scoped_free char *names = request_hash(sigv4, request, body, hash);
        scoped_free char *scope = xasprintf("%s/%s/%s/aws4_request", day, sigv4->region, sigv4->service);
        scoped_free char *text = xasprintf(ALGORITHM "\n%s\n%s\n%s", moment, scope, hash);
        hmac_chain(key->secret, (const char *[]){ day, sigv4->region, sigv4->service, "aws4_request", text, NULL },
                   signature);

        scoped_free char *authorization = xasprintf(ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                                                    key->id, scope, names, signature);
        head_set(request, "Authorization", authorization);
}
