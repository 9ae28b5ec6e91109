/* What sbxd and sbx-broker agree on. Each call has a connection of its own, and closing that cancels it.
 *
 *   broker.hello {version}                   ->  {version}
 *   dial         {host, port, lan, route}    ->  {private, address} and the socket, or {needs_lan, address}
 *   command.run  {command, route}            ->  {output}
 *   oauth.refresh {oauth, route}             ->  {access_token, refresh_token?, expires_in?, variables?}
 *   check        {host?, port?, route}       ->  {checks}
 *
 * `route` is {proxy?, no_proxy?, trust?, deny}: the broker keeps no settings, so a reload has nothing to tell it. */
#pragma once

#define BROKER_PROTOCOL_VERSION 2
#define BROKER_LISTEN_FD 3
