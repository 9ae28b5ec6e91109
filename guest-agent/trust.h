/* Has the guest's programs trust the sandbox's CA and the administrator's. */
#pragma once

#define TRUST_FOLDER "/etc/ssl/certs"
#define TRUST_BUNDLE TRUST_FOLDER "/ca-certificates.crt"

/* The variables that lead programs with a list of their own to TRUST_BUNDLE. The last is NULL. */
extern const char *const trust_variables[];

/* Makes the certificates in these PEM texts the added ones. A store that cannot be changed gets a warning. */
void trust_install(const char *ca, const char *extra);
