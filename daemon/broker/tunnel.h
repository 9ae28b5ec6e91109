/* A connection through the upstream proxy, which is given the name and resolves it. */
#pragma once

#include "daemon/broker/dial.h"
#include "daemon/broker/transfer.h"

/* As dial_run(). */
int tunnel_open(const Job *job, Dial *dial, Error *error);
/* Connects to the proxy itself, with TLS if it speaks that. */
int proxy_connect(const Job *job, const Route *route, const Proxy *proxy, Transfer **transfer, Hop *hop, Error *error);
/* Says at which hop, and why, a transfer through the proxy has failed. */
int tunnel_explain(const Transfer *transfer, CURLcode code, const Proxy *proxy, Dial *dial, Error *error);
