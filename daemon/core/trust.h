/* The CAs that origins are verified against: the host's trust store, or SSL_CERT_FILE in its place, and ca_files. */
#pragma once

#include "daemon/core/daemon.h"

typedef struct Trust {
        char *bundle, *extra;
        size_t n_certificates;
        Error problem; /* code 0, or why a file was left out */
} Trust;

/* Blocks. Takes only the certificates of each file. Fails if they are too many to send to a gate. */
int trust_load(const json_t *ca_files, Trust **trust, Error *error);
void trust_free(Trust *trust);
DEFINE_SCOPED(Trust, trust_free);

/* PEM, borrowed until the next reload: all of them, and those of ca_files alone. */
const char *trust_bundle(Daemon *daemon);
const char *trust_extra(Daemon *daemon);
