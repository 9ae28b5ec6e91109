#include "proto/util.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

void fd_close(int *fd) {
        int saved = errno;
        if (*fd >= 0)
                close(*fd);
        *fd = -1;
        errno = saved;
}

void *must(void *allocated) {
        if (!allocated) {
                fputs("out of memory\n", stderr);
                abort();
        }
        return allocated;
}

void *xcalloc(size_t count, size_t size) {
        return must(calloc(count ? count : 1, size ? size : 1));
}

void *xreallocarray(void *old, size_t count, size_t size) {
        size_t total;
        if (__builtin_mul_overflow(count, size, &total))
                abort();
        return must(realloc(old, total ? total : 1));
}

char *xstrdup(const char *text) {
        return text ? must(strdup(text)) : NULL;
}

char *xasprintf(const char *format, ...) {
        char *text = NULL;
        va_list arguments;
        va_start(arguments, format);
        int r = vasprintf(&text, format, arguments);
        va_end(arguments);
        return must(r < 0 ? NULL : text);
}

bool streq(const char *a, const char *b) {
        return a && b ? strcmp(a, b) == 0 : a == b;
}

bool starts_with(const char *text, const char *prefix) {
        return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix) {
        size_t length = strlen(text), suffix_length = strlen(suffix);
        return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool strv_contains(const char *const *list, const char *text) {
        for (; *list; list++)
                if (streq(*list, text))
                        return true;
        return false;
}

static uint64_t clock_ms(clockid_t clock) {
        struct timespec now;
        clock_gettime(clock, &now);
        return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t now_monotonic_ms(void) {
        return clock_ms(CLOCK_MONOTONIC);
}

uint64_t now_realtime_ms(void) {
        return clock_ms(CLOCK_REALTIME);
}

struct timeval timeval_from_ms(uint64_t ms) {
        return (struct timeval){ .tv_sec = (time_t)(ms / 1000), .tv_usec = (suseconds_t)(ms % 1000 * 1000) };
}

void random_bytes(void *buffer, size_t size) {
        /* getentropy() gives at most 256 bytes a call. */
        for (size_t done = 0; done < size; done += 256)
                if (getentropy((char *)buffer + done, MIN(size - done, 256)) < 0)
                        abort();
}

static const char hex_digits[] = "0123456789abcdef";

void random_hex(char *text, size_t size) {
        random_bytes(text, size - 1);
        for (size_t i = 0; i + 1 < size; i++)
                text[i] = hex_digits[text[i] & 15];
        text[size - 1] = '\0';
}

void hex_encode(const void *bytes, size_t size, char *text) {
        for (size_t i = 0; i < size; i++) {
                uint8_t byte = ((const uint8_t *)bytes)[i];
                *text++ = hex_digits[byte >> 4];
                *text++ = hex_digits[byte & 15];
        }
        *text = '\0';
}
