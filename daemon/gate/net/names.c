#include "daemon/gate/net/names.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "proto/guest.h"
#include "proto/limits.h"
#include "proto/rule.h"

#define FIRST_ADDRESS UINT32_C(0xc6130001) /* 198.19.0.1 */
#define FAVOURED_ONLY 15000

/* A later version of the gate may find this, so it must keep its layout. */
typedef struct Ledger {
        _Atomic uint32_t count;
        char names[LIMIT_NAMES][HOST_SIZE];
} Ledger;

_Static_assert(sizeof(Ledger) <= GATE_NAMES_BYTES && LIMIT_NAMES < UINT16_MAX, "too many names");

struct Names {
        Ledger *ledger;
        json_t *places; /* name to its index */
};

Names *names_new(void *memory) {
        Names *names = xnew(Names);
        *names = (Names){ .ledger = memory, .places = must(json_object()) };

        /* The last gate may have been taken over. */
        Ledger *ledger = names->ledger;
        ledger->count = MIN(ledger->count, LIMIT_NAMES);
        for (uint32_t i = 0; i < ledger->count; i++) {
                char *name = ledger->names[i];
                if (memchr(name, '\0', HOST_SIZE) && host_is_valid(name))
                        json_object_set_new(names->places, name, json_integer(i));
                else
                        name[0] = '\0';
        }
        return names;
}

void names_free(Names *names) {
        if (names)
                json_decref(names->places);
        free(names);
}

uint32_t names_address(Names *names, const char *name, bool favoured) {
        const json_t *known = json_object_get(names->places, name);
        if (known)
                return FIRST_ADDRESS + (uint32_t)json_integer_value(known);

        uint32_t place = names->ledger->count;
        if (place >= (favoured ? LIMIT_NAMES : LIMIT_NAMES - FAVOURED_ONLY))
                return 0;
        snprintf(names->ledger->names[place], HOST_SIZE, "%s", name);
        names->ledger->count = place + 1; /* last, in case the gate is killed here */
        json_object_set_new(names->places, name, json_integer(place));
        return FIRST_ADDRESS + place;
}

const char *names_lookup(const Names *names, uint32_t address) {
        uint32_t place = address - FIRST_ADDRESS;
        return place < names->ledger->count && names->ledger->names[place][0] ? names->ledger->names[place] : NULL;
}
