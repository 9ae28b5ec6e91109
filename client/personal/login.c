#include "client/personal/login.h"

const Command login_commands[] = {
        { 0 },
};
