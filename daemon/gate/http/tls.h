/* What opening TLS needs: the sandbox's CA, the certificates made with it, and the CAs that vouch for origins. */
#pragma once

#include <openssl/types.h>

#include "proto/error.h"

typedef struct Tls Tls;

/* Call it before the process is confined: it does all that makes OpenSSL and the C library look at files. */
int tls_prepare(Error *error);

Tls *tls_new(void);
void tls_free(Tls *tls); /* after every proxy that uses it */
/* Takes PEM texts and copies those that changed. They are parsed when a connection first needs them, and a bad one
 * fails that connection. Open connections carry on. */
void tls_configure(Tls *tls, const char *ca_certificate, const char *ca_key, const char *trust);

/* The gate's end of a connection with the guest, which shows a certificate for `host`. */
int tls_new_server(Tls *tls, const char *host, SSL **ssl, Error *error);
/* The gate's end of a connection with an origin, whose handshake fails unless that proves to be `host`. */
int tls_new_client(Tls *tls, const char *host, SSL **ssl, Error *error);
