#include "daemon/gate/credentials/swap.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "daemon/gate/credentials/uri.h"
#include "proto/rule.h"
#include "proto/schema.h"

#define BLANK " \t"
#define KEY_LIKE_BYTES 24

/* All names are folded. A value goes only into a field that origins read as a credential: any other they might store,
 * and give back in a form that cannot be masked. */
static const char *const key_fields[] = {
        "authorization",    "privatetoken", "jobtoken",           "deploytoken",    "xvaulttoken",
        "xconsultoken",     "xjfrogartapi", "xsubscriptiontoken", "xauthkey",       "fastlykey",
        "ddapplicationkey", "xfigmatoken",  "circletoken",        "xhoneycombteam", NULL,
};
static const char *const key_field_endings[] = { "apikey",      "apitoken",        "authtoken",
                                                 "accesstoken", "subscriptionkey", NULL };
/* These carry credentials too, but never ours. */
static const char *const foreign_fields[] = {
        "proxyauthorization",
        "xauthorization",
        "xforwardedauthorization",
        "xamzsecuritytoken",
        "xamzs3sessiontoken",
        "xgoogiamauthorizationtoken",
        NULL,
};
static const char *const query_keys[] = {
        "key",           "token",       "apikey",       "apitoken", "accesstoken",  "authtoken",
        "oauthtoken",    "bearertoken", "privatetoken", "jobtoken", "password",     "subscriptionkey",
        "authorization", "xapikey",     "xgoogapikey",  "sig",      "clientsecret", NULL,
};
static const char *const presigning_keys[] = {
        "xamzsignature",
        "xamzcredential",
        "xamzsecuritytoken",
        "awsaccesskeyid",
        "xgoogsignature",
        "googleaccessid",
        NULL,
};
/* A list, or the scheme itself could be somebody's key. */
static const char *const schemes[] = { "bearer", "token", "basic", "bot", "key", "apikey", "oauth", "ssws", NULL };
/* What stands beside a token that is sent as the user. Given any other password, a forge would try that instead. */
static const char *const filler_passwords[] = { "", "x", "X", "x-oauth-basic", "api_token", NULL };

void binding_init(Binding *binding, const json_t *secrets, const char *host, uint16_t port) {
        *binding = (Binding){ 0 };
        for (size_t i = 0; i < json_array_size(secrets) && binding->count < N_ELEMENTS(binding->secrets); i++) {
                const json_t *secret = json_array_get(secrets, i);
                BoundSecret bound = { json_get_string(secret, "name"), json_get_string(secret, "placeholder"),
                                      streq(json_get_string(secret, "kind"), "aws") };
                if (!bound.name || !bound.placeholder ||
                    !rules_judge(json_object_get(secret, "hosts"), host, port).rule)
                        continue;
                binding->secrets[binding->count++] = bound;
                binding->has_token |= !bound.aws;
                binding->issued_tokens |= json_get_bool(secret, "issued_tokens");
        }
}

static bool is_key_field(const char *folded) {
        /* Object stores keep x-amz-meta-* and its like. */
        for (size_t i = 0; key_field_endings[i]; i++)
                if (ends_with(folded, key_field_endings[i]) && !strstr(folded, "meta"))
                        return true;
        return strv_contains(key_fields, folded);
}

static BoundSecret *token_find(Binding *binding, const char *placeholder) {
        for (size_t i = 0; i < binding->count; i++)
                if (!binding->secrets[i].aws && streq(binding->secrets[i].placeholder, placeholder))
                        return &binding->secrets[i];
        return NULL;
}

/* Whether the rest is a signature that can be made again is for sigv4.c to say. */
static BoundSecret *signer_find(Binding *binding, const char *authorization) {
        for (size_t i = 0; i < binding->count && starts_with(authorization, "AWS"); i++)
                if (binding->secrets[i].aws && strstr(authorization, binding->secrets[i].placeholder))
                        return &binding->secrets[i];
        return NULL;
}

/* What one field presents: a token, or the two halves of Basic. */
typedef struct Presented {
        size_t scheme_size; /* with the blanks after it */
        bool basic;
        char *user, *password; /* one allocation */
        BoundSecret *token, *user_secret, *password_secret;
} Presented;

static void presented_clear(Presented *presented) {
        free(presented->user);
}
#define scoped_presented __attribute__((cleanup(presented_clear))) Presented

/* Some origins take the user for the key and ignore the password. Names are seldom this long and this random. */
static bool looks_like_key(const char *user) {
        size_t length = 0;
        bool varied = false;
        for (const uint8_t *c = (const uint8_t *)user; *c; c++) {
                length = isalnum(*c) || *c == '-' || *c == '_' ? length + 1 : 0;
                varied = length > 0 && (varied || isdigit(*c) || isupper(*c));
                if (length >= KEY_LIKE_BYTES && varied)
                        return !strchr(user, '@');
        }
        return false;
}

static void basic_read(Binding *binding, const char *encoded, Presented *presented) {
        presented->user = base64_decode_text(encoded);
        char *colon = presented->user ? strchr(presented->user, ':') : NULL;
        if (!colon)
                return;
        *colon = '\0';
        presented->password = colon + 1;
        presented->password_secret = token_find(binding, presented->password);
        if (presented->password_secret || strv_contains(filler_passwords, presented->password))
                presented->user_secret = token_find(binding, presented->user);
        if (!presented->user_secret && looks_like_key(presented->user))
                presented->password_secret = NULL;
}

/* Returns whether the field holds placeholders, and no other credential. */
static bool presented_read(Binding *binding, const Field *field, Presented *presented) {
        size_t word = strcspn(field->value, BLANK);
        if (field->value[word]) {
                scoped_free char *sent = must(strndup(field->value, word));
                scoped_free char *scheme = name_fold(sent);
                if (!strv_contains(schemes, scheme))
                        return false;
                presented->scheme_size = word + strspn(field->value + word, BLANK);
                presented->basic = streq(scheme, "basic");
        }

        const char *credential = field->value + presented->scheme_size;
        presented->token = token_find(binding, credential);
        if (!presented->token && presented->basic && strcasecmp(field->name, "authorization") == 0)
                basic_read(binding, credential, presented);
        return presented->token || presented->user_secret || presented->password_secret;
}

static int refuse_foreign(const Binding *binding, const char *where, const char *name, Error *error) {
        const BoundSecret *first = &binding->secrets[0];
        scoped_free char *hint =
                first->aws ? xstrdup("Sign with the AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY of the environment.")
                           : xasprintf("Send $%s from the environment, in Authorization or the API's key header.",
                                       first->name);
        return error_set(error, EPERM, hint,
                         "this host takes only the sandbox's own secrets, and the %s %.60s holds another credential",
                         where, name);
}

static int query_check(const Binding *binding, const char *query, Error *error) {
        for (QueryPair pair; query_next(&query, "&;", &pair);) {
                scoped_free char *name = query_name_fold(&pair);
                bool presigned = strv_contains(presigning_keys, name);
                if (pair.value_size == 0 || (!presigned && !strv_contains(query_keys, name)))
                        continue;

                bool ours = false;
                for (size_t i = 0; i < binding->count; i++)
                        ours |= starts_with(pair.value, binding->secrets[i].placeholder);
                if (binding->issued_tokens && !ours)
                        continue;
                if (presigned)
                        return error_set(error, EPERM, "Have the client sign the request in its Authorization header.",
                                         "presigned URLs are not supported for a host that has a secret");
                if (ours)
                        return error_set(error, EPERM, "Send it in Authorization or the API's key header.",
                                         "a secret is never put into a URL");
                scoped_free char *sent = uri_encode(pair.name, pair.name_size, "%");
                return refuse_foreign(binding, "query key", sent, error);
        }
        return 0;
}

/* Browsers cannot set fields on a WebSocket, so some APIs take a key as a subprotocol. */
static bool is_key_protocol(const char *folded_name, const char *value) {
        if (!streq(folded_name, "secwebsocketprotocol"))
                return false;
        scoped_free char *folded = name_fold(value);
        return strstr(folded, "apikey") || strstr(folded, "bearer");
}

static void mark_used(BoundSecret *secret) {
        if (secret)
                secret->used = true;
}

/* Returns how many fields are to be swapped: 0 or 1. */
static int field_check(Binding *binding, const Field *field, Error *error) {
        scoped_free char *name = name_fold(field->name);
        bool key = is_key_field(name);
        if (!field->value[0] || (!key && !strv_contains(foreign_fields, name) && !is_key_protocol(name, field->value)))
                return 0;

        scoped_presented presented = { 0 };
        if (key && presented_read(binding, field, &presented)) {
                mark_used(presented.token);
                mark_used(presented.user_secret);
                mark_used(presented.password_secret);
                return 1;
        }
        /* Basic is how one would log in as somebody else, to be issued their tokens. */
        if (binding->issued_tokens && strncasecmp(field->value, "basic", strlen("basic")) != 0)
                return 0;
        return refuse_foreign(binding, "header", field->name, error);
}

static bool is_signature_field(const Field *field) {
        return strcasecmp(field->name, "authorization") == 0 || strcasecmp(field->name, "x-amz-security-token") == 0;
}

int swap_find(Binding *binding, const Head *request, Error *error) {
        if (binding->count == 0)
                return 0;
        if (head_count(request, "authorization") > 1)
                return error_set(error, EPERM, "Send only one.", "the request has several Authorization headers");

        const char *authorization = head_get(request, "authorization");
        BoundSecret *signer = authorization ? signer_find(binding, authorization) : NULL;
        mark_used(signer);

        int swaps = 0;
        for (size_t i = 0; i < request->n_fields; i++) {
                int r = signer && is_signature_field(&request->fields[i])
                                ? 0
                                : field_check(binding, &request->fields[i], error);
                if (r < 0)
                        return r;
                swaps += r;
        }
        if (swaps > LIMIT_SWAPPED_HEADERS)
                return error_set(error, EPERM, "Send fewer.", "more than %d headers hold a placeholder",
                                 LIMIT_SWAPPED_HEADERS);
        return query_check(binding, uri_query(request->path), error);
}

static char *basic_make(const Presented *presented) {
        scoped_free char *text =
                xasprintf("%s:%s", presented->user_secret ? presented->user_secret->value : presented->user,
                          presented->password_secret ? presented->password_secret->value : presented->password);
        return base64_encode(text, strlen(text));
}

char *swap_apply(Binding *binding, Head *request) {
        if (binding->count == 0)
                return NULL;
        /* A cookie can be somebody's session. It is dropped, not refused, since clients return a CDN's unasked. */
        if (!binding->issued_tokens)
                head_remove(request, "cookie");

        char *basic = NULL;
        for (size_t i = 0; i < request->n_fields; i++) {
                const Field *field = &request->fields[i];
                scoped_free char *name = name_fold(field->name);
                scoped_presented presented = { 0 };
                if (!is_key_field(name) || !presented_read(binding, field, &presented))
                        continue;
                if (!presented.token)
                        basic = basic_make(&presented);
                scoped_free char *value = xasprintf("%.*s%s", (int)presented.scheme_size, field->value,
                                                    presented.token ? presented.token->value : basic);
                head_replace(request, i, value);
        }
        return basic;
}
