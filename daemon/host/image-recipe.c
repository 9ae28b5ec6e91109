#include "daemon/host/image-recipe.h"

#include <glob.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "daemon/host/image-log.h"
#include "proto/io.h"
#include "proto/limits.h"

#define NAME_DIGEST_BYTES 6

/* Where Debian's and Fedora's families keep the CAs that an administrator has added. */
#define HOST_CA_PATTERN "{/usr/local/share/ca-certificates/{,*/}*.crt,/etc/pki/ca-trust/source/anchors/*}"

void core_recipe_free(CoreRecipe *recipe) {
        if (!recipe)
                return;
        free(recipe->builder);
        json_decref(recipe->ca_files);
        free(recipe->packages);
        free(recipe);
}

DEFINE_SCOPED(EVP_MD_CTX, EVP_MD_CTX_free);

/* The NUL keeps one part from running into the next. */
static void digest_add(EVP_MD_CTX *digest, const char *text) {
        EVP_DigestUpdate(digest, text, strlen(text) + 1);
}

static void add_url(EVP_MD_CTX *digest, const char *url) {
        scoped_free char *public = text_without_logins(url ? url : "");
        digest_add(digest, public);
}

static int add_ca_file(CoreRecipe *recipe, EVP_MD_CTX *digest, const char *path, Error *error) {
        scoped_free char *text = NULL;
        if (file_read(path, LIMIT_CA_FILE_BYTES, &text, NULL, error) < 0)
                return error_set(error, EINVAL, "Correct ca_files in sbxd.yaml.", "%s", error->message);
        if (!strstr(text, "-----BEGIN CERTIFICATE-----"))
                return error_set(error, EINVAL, "Convert it: openssl x509 -inform der -in FILE -out FILE.pem",
                                 "%s, named in ca_files, holds no certificate in PEM form", path);
        if (json_array_append_new(recipe->ca_files, json_string(path)) == 0)
                digest_add(digest, text);
        return 0;
}

static void add_host_cas(CoreRecipe *recipe, EVP_MD_CTX *digest) {
        glob_t found = { 0 };
        /* The host's own tools pass over a file that they cannot use, too. */
        Error ignored;
        if (glob(HOST_CA_PATTERN, GLOB_BRACE, NULL, &found) == 0)
                for (size_t i = 0; i < found.gl_pathc; i++)
                        add_ca_file(recipe, digest, found.gl_pathv[i], &ignored);
        globfree(&found);
}

static char *join_words(const json_t *words) {
        char *joined = xstrdup("");
        for (size_t i = 0; i < json_array_size(words); i++) {
                scoped_free char *start = joined;
                joined = xasprintf("%s%s%s", start, i ? " " : "", json_string_value(json_array_get(words, i)));
        }
        return joined;
}

int core_recipe_new(Host *host, const ImageSource *source, CoreRecipe **out, Error *error) {
        scoped(core_recipe_free) CoreRecipe *recipe = xnew(CoreRecipe);
        recipe->builder = xasprintf("%s/" IMAGE_BUILDER, host_settings(host)->helper_dir);
        recipe->ca_files = must(json_array());
        recipe->packages = join_words(source->packages);

        Error why;
        scoped_free char *script = NULL;
        if (file_read(recipe->builder, MIB, &script, NULL, &why) < 0)
                return error_set(error, EIO, "Install sbxd again.", "%s", why.message);

        scoped(EVP_MD_CTX_free) EVP_MD_CTX *digest = must(EVP_MD_CTX_new());
        if (!EVP_DigestInit_ex(digest, EVP_sha256(), NULL))
                return error_set(error, EIO, NULL, "OpenSSL offers no SHA-256");
        digest_add(digest, script);
        digest_add(digest, recipe->packages);
        add_url(digest, source->mirror);
        add_url(digest, source->security_mirror);
        add_host_cas(recipe, digest);
        for (size_t i = 0; i < json_array_size(source->ca_files); i++)
                if (add_ca_file(recipe, digest, json_string_value(json_array_get(source->ca_files, i)), &why) < 0)
                        return error_copy(error, &why);

        bool is_ubuntu = streq(source->distribution, "ubuntu");
        unsigned char sum[EVP_MAX_MD_SIZE];
        char digits[2 * NAME_DIGEST_BYTES + 1];
        EVP_DigestFinal_ex(digest, sum, NULL);
        hex_encode(sum, NAME_DIGEST_BYTES, digits);
        snprintf(recipe->name, sizeof(recipe->name), "%s-%s", is_ubuntu ? IMAGE_KIND_UBUNTU : "core", digits);
        *out = ptr_move(&recipe);
        return 0;
}
