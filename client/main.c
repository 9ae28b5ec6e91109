/* sbxctl: parses the command line, connects, runs one command, and reports its error. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "client/command.h"
#include "client/print.h"

/* Otherwise a socket could get the number of a closed standard stream, and be sent a guest's output. */
static bool open_standard_streams(void) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
                        return false;
        return true;
}

static int report(const Command *command, const Error *error) {
        say_error(error);
        if (error->code != ERROR_USAGE)
                return command && (command->flags & COMMAND_GUEST_STATUS) ? EXIT_SANDBOX_FAILED : EXIT_FAILURE;
        if (command && !error->hint[0])
                say("`sbxctl help %s` explains this command.", command->name);
        return EXIT_USAGE;
}

int main(int argc, char **argv) {
        if (argc < 1 || !open_standard_streams())
                return EXIT_FAILURE;

        Invocation invocation = { 0 };
        Error error = { 0 };
        int status = invocation_parse(&invocation, argv + 1, &error);
        if (status == 0)
                status = invocation_run(&invocation, &error);
        if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
                status = error_system(&error, errno, "cannot write the output");
        if (status < 0)
                status = report(invocation.command, &error);
        invocation_clear(&invocation);
        return status;
}
