#include "daemon/core/seal.h"

#include <fcntl.h>
#include <libgen.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "proto/io.h"

#define NONCE_BYTES 12
#define TAG_BYTES 16

static int path_sync(const char *path, Error *error) {
        scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
        return fd < 0 || fsync(fd) < 0 ? error_system(error, errno, "cannot flush %s", path) : 0;
}

static int key_create(const char *path, SealKey *key, Error *error) {
        scoped_free char *fresh = xasprintf("%s.new", path), *folder = xstrdup(path);
        random_bytes(key->bytes, sizeof(key->bytes));
        int r = file_replace(fresh, key->bytes, sizeof(key->bytes), 0600, error);
        if (r == 0)
                r = path_sync(fresh, error);
        if (r == 0 && rename(fresh, path) < 0)
                r = error_system(error, errno, "cannot write %s", path);
        return r < 0 ? r : path_sync(dirname(folder), error);
}

int seal_key_load(const char *path, SealKey *key, Error *error) {
        scoped_free char *bytes = NULL;
        size_t size = 0;
        int r = file_read(path, KIB, &bytes, &size, error);
        if (r == -ENOENT)
                return key_create(path, key, error);
        if (r < 0)
                return r;
        if (size != sizeof(key->bytes))
                return error_set(error, EIO, "Restore it from a backup, or remove it and set every secret again.",
                                 "the key %s is damaged", path);
        memcpy(key->bytes, bytes, size);
        OPENSSL_cleanse(bytes, size);
        return 0;
}

DEFINE_SCOPED(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free);

/* `box` is the nonce, `size` bytes that are turned in place, and the tag. */
static bool cipher_run(const SealKey *key, const char *label, uint8_t *box, size_t size, bool sealing) {
        scoped(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = must(EVP_CIPHER_CTX_new());
        uint8_t *text = box + NONCE_BYTES, *tag = text + size;
        int done;
        return EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, box, sealing) == 1 &&
               EVP_CipherUpdate(cipher, NULL, &done, (const uint8_t *)label, (int)strlen(label)) == 1 &&
               EVP_CipherUpdate(cipher, text, &done, text, (int)size) == 1 &&
               (sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag) == 1) &&
               EVP_CipherFinal_ex(cipher, tag, &done) == 1 &&
               (!sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag) == 1);
}

char *seal(const SealKey *key, const char *label, const json_t *content) {
        size_t size = json_dumpb(content, NULL, 0, JSON_COMPACT), total = NONCE_BYTES + size + TAG_BYTES;
        scoped_free uint8_t *box = xcalloc(total, 1);
        random_bytes(box, NONCE_BYTES);
        json_dumpb(content, (char *)box + NONCE_BYTES, size, JSON_COMPACT);
        if (!cipher_run(key, label, box, size, true))
                abort(); /* only without memory */

        char *sealed = xcalloc(2 * total + 1, 1);
        hex_encode(box, total, sealed);
        return sealed;
}

int unseal(const SealKey *key, const char *label, const char *sealed, json_t **content, Error *error) {
        size_t room = strlen(sealed) / 2, total = 0;
        scoped_free uint8_t *box = xcalloc(room, 1);
        json_t *parsed = NULL;
        if (OPENSSL_hexstr2buf_ex(box, room, &total, sealed, '\0') == 1 && total >= NONCE_BYTES + TAG_BYTES &&
            cipher_run(key, label, box, total - NONCE_BYTES - TAG_BYTES, false))
                parsed = json_loadb((char *)box + NONCE_BYTES, total - NONCE_BYTES - TAG_BYTES, 0, NULL);
        OPENSSL_cleanse(box, room);

        if (!parsed)
                return error_set(error, EIO, "Set it again.", "it was sealed with another key, or is damaged");
        *content = parsed;
        return 0;
}
