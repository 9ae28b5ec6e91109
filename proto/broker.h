/* What sbxd and sbx-broker agree on. Closing a connection cancels its calls. Only dials share one.
 *
 *   broker.hello {version}                   ->  {version}
 *   dial         {host, port, lan, route}    ->  {private, address} and the socket, or {needs_lan, address}
 *   command.run  {command, route}            ->  {output}
 *   oauth.refresh {oauth, route}             ->  {access_token, refresh_token?, expires_in?, variables?}
 *   check        {host?, port?, route}       ->  {checks}
 *   path.trace   {paths}                     ->  {places}
 *   mcp.tools    {instance, server, route}   ->  {tools}
 *   mcp.call     {instance, server, route, name, arguments?}
 *                                            ->  {result}, after any mcp.progress {progress, total?, message?}
 *   mcp.watch    {instance, server, route}   ->  {}, once the tools have changed. It starts no server.
 *   mcp.stop     {instance}                  ->  {}, once its process has gone
 *   mcp.discover {server, route, redirect_uri, client_id?}
 *                                            ->  {issuer, issuer_in_redirect, authorize_url, token_url, resource,
 *                                                 client_id, client_secret?, scope?}
 *
 * `server` is {command, env?, mask?} or {url, headers?, mask?}. Another command, env or url restarts the instance;
 * `headers` hold for the one call. The texts in `mask` are starred out of all that the server says. -EACCES means
 * that the server answered with status 401, and -EINVAL from mcp.call has the words of its JSON-RPC error.
 *
 * `route` is {proxy?, no_proxy?, trust?, deny}: the broker keeps no settings, so a reload has nothing to tell it. */
#pragma once

#define BROKER_PROTOCOL_VERSION 3
#define BROKER_LISTEN_FD 3
