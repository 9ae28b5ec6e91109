/* An attached stream. attach.c sets it up and runs its loop; relay-input.c and relay-output.c are its two directions.
 * Each direction stops reading when its buffer is full, and neither waits for the other. */
#pragma once

#include "client/attach.h"
#include "client/keys.h"
#include "client/notice.h"

typedef struct Relay {
        AttachMode mode;
        bool has_tty;    /* the session has a terminal */
        bool has_screen; /* and so do we: raw input, notices and the menu */
        Link *stream;
        Watch watch; /* unused when only output is read */
        Notice notice;
        int signals;

        /* To the guest. */
        struct evbuffer *unsent, *typed;
        KeyScanner keys;
        bool input_ended, stream_refuses;
        uint64_t flush_keys_at, last_sent_at;
        uint64_t first_interrupt_at;
        unsigned interrupts;

        /* From the guest. */
        Writer *writer;
        struct evbuffer *shown;
        Filter filters[2]; /* for output, and error output */
        bool filtered[2];
        bool drew;
        uint64_t give_up_at;

        /* The end. After `ended` the rest of the output is still written; after `left` it is not. */
        bool interrupted, ended, left, goes_on;
        bool cut_off; /* the SSH link dropped, which the session outlives */
        int status;   /* or a negative errno, with `error` */
        Error error;
} Relay;

static inline bool relay_only_reads(const Relay *relay) {
        return relay->mode == ATTACH_OUTPUT || relay->mode == ATTACH_FOLLOW;
}

bool relay_wants_input(const Relay *relay);
void relay_read_input(Relay *relay);
void relay_flush_keys(Relay *relay);
void relay_read_signal(Relay *relay);
void relay_send(Relay *relay);

bool relay_wants_frames(const Relay *relay);
void relay_read_frames(Relay *relay);
void relay_take_frames(Relay *relay);
void relay_check_writer(Relay *relay);
