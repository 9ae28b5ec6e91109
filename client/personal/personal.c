#include "client/personal/personal.h"

int personal_prepare(Link *link, const json_t *sandbox, const char *agent, const json_t *catalogue, Error *error) {
        return 0;
}
