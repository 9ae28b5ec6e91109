/* What crosses one connection, for sbxd's monitor. Where a rule counts uploads, no byte leaves that sbxd has not
 * counted first: the gate draws an allowance, which all its connections share. What arrives is never held, and sbxd is
 * only told from where. */
#pragma once

#include "daemon/gate/gate.h"

typedef struct Meter Meter;

/* The parameters of monitor.set. A host is {"host", "port", "until"?}, and counts until that time on the wall clock. */
typedef struct MeterOrders {
        json_t *uploads; /* a list for each count that is kept: the hosts which it leaves out */
        json_t *model;   /* the hosts whose words are not outside content */
} MeterOrders;

extern const RpcField meter_order_fields[];

/* Until the first orders, nothing is counted or reported. */
void meters_take_orders(Gate *gate, const MeterOrders *orders);
/* Tells sbxd now of the content that it would hear of later. */
void meters_report_intake(Gate *gate);

/* `refused` runs from the loop when sbxd has said no, and must call meter_free(). */
Meter *meter_new(Gate *gate, const char *host, uint16_t port, void (*refused)(void *userdata), void *userdata);

/* These accept NULL, which holds nothing back. `wake` must only schedule work. */
void meter_free(Meter *meter);
void meter_on_room(Meter *meter, void (*wake)(void *userdata), void *userdata);
/* How many of `size` bytes may leave now. After 0, `wake` or `refused` follows. */
size_t meter_room(Meter *meter, size_t size);
void meter_spend(Meter *meter, size_t size);
bool meter_is_waiting(const Meter *meter);
/* Call it before the guest gets what has arrived. */
void meter_note_intake(Meter *meter);
