/* sd-bus, loaded on first use. */
#pragma once

#include <systemd/sd-bus.h>

#include "client/lazy/lazy.h"

#define LIBSYSTEMD "libsystemd.so.0"

#define sd_bus_add_match LAZY(LIBSYSTEMD, sd_bus_add_match)
#define sd_bus_call LAZY(LIBSYSTEMD, sd_bus_call)
#define sd_bus_call_method LAZY(LIBSYSTEMD, sd_bus_call_method)
#define sd_bus_call_method_async LAZY(LIBSYSTEMD, sd_bus_call_method_async)
#define sd_bus_error_free LAZY(LIBSYSTEMD, sd_bus_error_free)
#define sd_bus_flush_close_unref LAZY(LIBSYSTEMD, sd_bus_flush_close_unref)
#define sd_bus_get_events LAZY(LIBSYSTEMD, sd_bus_get_events)
#define sd_bus_get_fd LAZY(LIBSYSTEMD, sd_bus_get_fd)
#define sd_bus_message_append LAZY(LIBSYSTEMD, sd_bus_message_append)
#define sd_bus_message_close_container LAZY(LIBSYSTEMD, sd_bus_message_close_container)
#define sd_bus_message_enter_container LAZY(LIBSYSTEMD, sd_bus_message_enter_container)
#define sd_bus_message_get_sender LAZY(LIBSYSTEMD, sd_bus_message_get_sender)
#define sd_bus_message_is_signal LAZY(LIBSYSTEMD, sd_bus_message_is_signal)
#define sd_bus_message_new_method_call LAZY(LIBSYSTEMD, sd_bus_message_new_method_call)
#define sd_bus_message_open_container LAZY(LIBSYSTEMD, sd_bus_message_open_container)
#define sd_bus_message_read LAZY(LIBSYSTEMD, sd_bus_message_read)
#define sd_bus_message_unref LAZY(LIBSYSTEMD, sd_bus_message_unref)
#define sd_bus_open_user LAZY(LIBSYSTEMD, sd_bus_open_user)
#define sd_bus_process LAZY(LIBSYSTEMD, sd_bus_process)
#define sd_bus_request_name LAZY(LIBSYSTEMD, sd_bus_request_name)
#define sd_bus_set_method_call_timeout LAZY(LIBSYSTEMD, sd_bus_set_method_call_timeout)
