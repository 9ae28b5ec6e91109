/* The socket in the guest on which the sbx-agent commands reach PID 1. It passes their calls on to the gate, with the
 * session that they came from. */
#pragma once

void local_listen(void);
