/* The addresses that the gate makes up for names. They are handed out in order and never taken back, so an address that
 * a guest has cached cannot come to mean another name. */
#pragma once

#include "proto/util.h"

typedef struct Names Names;

/* `memory` has GATE_NAMES_BYTES, zeroed or as the VM's last gate left them, and must outlive the table. */
Names *names_new(void *memory);
void names_free(Names *names);

/* Addresses are in host order. Gives 0 if the table is full, of which the last part is kept for `favoured` names. */
uint32_t names_address(Names *names, const char *name, bool favoured);
/* NULL if the address was never handed out. */
const char *names_lookup(const Names *names, uint32_t address);
