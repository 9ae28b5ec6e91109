/* Reads one order from sbxd and carries it out. */
#include <stdio.h>

#include "daemon/host/sbx-share/sbx-share.h"

#define ORDER_TIMEOUT_MS (60 * 1000)

int main(int argc, char **argv) {
        if (argc != 2 || (!streq(argv[1], "resolve") && !streq(argv[1], "serve"))) {
                fputs("sbx-share is started by sbxd.\n", stderr);
                return 2;
        }

        Error error;
        Owner owner;
        json_auto_t *order = NULL;
        int r = order_receive(ORDER_FD, ORDER_TIMEOUT_MS, &order, NULL, &error);
        if (r == 0)
                r = owner_from_json(json_object_get(order, "owner"), &owner, &error);
        if (r == 0)
                r = streq(argv[1], "resolve") ? resolve(&owner, order, &error) : serve(&owner, order, &error);
        if (r < 0)
                order_send_error(ORDER_FD, &error);
        return r < 0;
}
