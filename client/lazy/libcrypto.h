/* OpenSSL's libcrypto, loaded on first use. */
#pragma once

#include <openssl/evp.h>
#include <openssl/macros.h>
#include <openssl/sha.h>

#include "client/lazy/lazy.h"

#define LIBCRYPTO "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)

#define EVP_DecodeBlock LAZY(LIBCRYPTO, EVP_DecodeBlock)
#define EVP_EncodeBlock LAZY(LIBCRYPTO, EVP_EncodeBlock)
#define SHA256 LAZY(LIBCRYPTO, SHA256)
