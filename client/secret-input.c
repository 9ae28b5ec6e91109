#include "client/secret-input.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/terminal.h"
#include "proto/limits.h"
#include "proto/portable.h"
#include "proto/text.h"

/* A value, with room for a client secret or white space. sbxd checks the exact limits. */
#define INPUT_BYTES_MAX (2 * LIMIT_SECRET_BYTES)
#define PASTE_QUIET_MS 100
#define CONTROL(letter) ((letter)&0x1f)
#define DELETE 0x7f

typedef struct Input {
        char bytes[INPUT_BYTES_MAX + 2];
        size_t size; /* over INPUT_BYTES_MAX if some were lost */
} Input;

static int read_to_end(Input *input, Error *error) {
        while (input->size <= INPUT_BYTES_MAX) {
                ssize_t n = read(STDIN_FILENO, input->bytes + input->size, INPUT_BYTES_MAX + 1 - input->size);
                if (n == 0)
                        break;
                if (n > 0)
                        input->size += (size_t)n;
                else if (errno == EAGAIN)
                        poll_any(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, -1);
                else if (errno != EINTR)
                        return error_system(error, errno, "cannot read standard input");
        }
        return 0;
}

static void edit(Input *input, char key) {
        if (key == CONTROL('U'))
                input->size = 0;
        else if (input->size > INPUT_BYTES_MAX)
                return;
        else if (key != DELETE && key != '\b')
                input->bytes[input->size++] = key;
        else
                while (input->size > 0 && ((uint8_t)input->bytes[--input->size] & 0xc0) == 0x80)
                        continue;
}

/* The rest of a paste must not reach the user's shell and its history. Returns whether there was any text in it. */
static bool discard_rest(void) {
        bool had_text = false;
        char key;
        while (poll_any(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, PASTE_QUIET_MS) > 0 &&
               read(STDIN_FILENO, &key, 1) == 1)
                had_text |= (uint8_t)key > ' ';
        return had_text;
}

static int read_keys(Input *input, Error *error) {
        for (char key;;) {
                if (read(STDIN_FILENO, &key, 1) != 1 || key == CONTROL('C'))
                        return error_set(error, ECANCELED, NULL, "the input was broken off");
                if (key == '\r' || key == '\n' || key == CONTROL('D'))
                        break;
                edit(input, key);
        }
        if (discard_rest())
                return error_set(error, EINVAL, "Paste one line, or give it on standard input.",
                                 "what was pasted has several lines");
        return 0;
}

/* In raw mode, because the terminal's own line editing silently cuts a line at 4095 bytes, and tokens can be longer. */
static int read_hidden(const char *prompt, Input *input, Error *error) {
        int r = terminal_guard((const int[]){ 0 }, error);
        if (r >= 0)
                r = terminal_make_raw(error);
        if (r < 0)
                return r;

        scoped_free char *escaped = text_escape(prompt);
        fprintf(stderr, "%s (not shown): ", escaped);
        r = read_keys(input, error);
        terminal_restore();
        fputc('\n', stderr);
        if (r == -ECANCELED)
                raise(SIGINT);
        return r;
}

int secret_input_read(const char *prompt, char **text, Error *error) {
        scoped_free Input *input = xnew(Input);
        int r = isatty(STDIN_FILENO) ? read_hidden(prompt, input, error) : read_to_end(input, error);
        if (r < 0)
                return r;
        if (input->size > INPUT_BYTES_MAX)
                return error_set(error, EMSGSIZE, NULL, "the value is longer than %d bytes", LIMIT_SECRET_BYTES);

        input->bytes[input->size] = '\0';
        if (strlen(input->bytes) != input->size || !text_is_utf8(input->bytes))
                return error_set(error, EINVAL, "It goes into an HTTP header, so it must be one line of UTF-8.",
                                 "the value is not text");
        *text = xstrdup(input->bytes);
        return 0;
}
