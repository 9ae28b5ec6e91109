/* The broker's commands, on a real shell, and its refreshes, against an issuer on loopback. */
#include <arpa/inet.h>
#include <pthread.h>
#include <pwd.h>
#include <setjmp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/broker/command.h"
#include "daemon/broker/oauth.h"
#include "proto/io.h"

#include <cmocka.h>

static Job job;
static Error error;
static char *output;
static const Route direct = { "", "", "" };

static int set_up(void **state) {
        job.cancel_fd = eventfd(0, EFD_CLOEXEC);
        job_allow_seconds(&job, 60);
        return 0;
}

static int tear_down(void **state) {
        fd_close(&job.cancel_fd);
        free(ptr_move(&output));
        return 0;
}

static int run(const char *command) {
        free(ptr_move(&output));
        return command_run(&job, command, &direct, &output, &error);
}

static void a_command_has_its_users_home_and_is_on_no_command_line(void **state) {
        assert_int_equal(run("cat; echo \"$HOME\" # it's a comment"), 0);
        assert_string_equal(output, getpwuid(getuid())->pw_dir);
        assert_int_equal(run("tr '\\0' ' ' </proc/$$/cmdline; env; : hunter2"), 0);
        assert_null(strstr(output, "hunter2"));
}

static void a_command_is_told_of_the_proxy_but_not_of_its_login(void **state) {
        Route route = { "http://me:hunter2@proxy.test:3128", "a.test" };
        assert_int_equal(command_run(&job, "echo $https_proxy $no_proxy", &route, &output, &error), 0);
        assert_string_equal(output, "http://proxy.test:3128 a.test");
}

static void output_is_bounded_and_must_be_text(void **state) {
        assert_int_equal(run("printf '%16384s\\n' x; yes | head -c 1000000 >&2"), 0);
        assert_int_equal(strlen(output), 16384);
        assert_int_equal(run("yes"), -E2BIG);
        assert_int_equal(run("printf 'a\\0b'"), -EINVAL);
        assert_int_equal(run("printf '\\377'"), -EINVAL);
}

static void a_failure_quotes_the_last_complaint_without_secrets(void **state) {
        assert_int_equal(
                run("echo hunter2; echo first >&2; echo 'hunter2 or ghp_0123456789abcdef expired' >&2; exit 3"), -EIO);
        assert_string_equal(error.message, "the command failed with status 3: ******* or ******************** expired");
}

static void nothing_of_a_command_outlives_it(void **state) {
        assert_int_equal(run("sleep 600 & echo $!"), 0);
        scoped_fd orphan = pidfd_open((pid_t)strtol(output, NULL, 10), 0);
        assert_true(orphan < 0 ? errno == ESRCH : poll(&(struct pollfd){ orphan, POLLIN }, 1, 60000) == 1);

        job.deadline = now_monotonic_ms() + 100;
        assert_int_equal(run("sleep 600"), -ETIMEDOUT);
        job_allow_seconds(&job, 60);
        eventfd_write(job.cancel_fd, 1);
        assert_int_equal(run("sleep 600"), -ECANCELED);
        assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

typedef struct Issuer {
        int listener;
        const char *const *answers; /* a status line's end, headers, and a body */
        char requests[2][2048];
        size_t count;
} Issuer;

static void *issuer_run(void *argument) {
        Issuer *issuer = argument;
        for (; issuer->answers[issuer->count]; issuer->count++) {
                scoped_fd fd = accept(issuer->listener, NULL, NULL);
                char *request = issuer->requests[issuer->count];
                while (!strstr(request, "grant_type"))
                        if (read(fd, request + strlen(request), sizeof(issuer->requests[0]) - 1 - strlen(request)) <= 0)
                                return NULL;
                scoped_free char *answer = xasprintf("HTTP/1.0 %s", issuer->answers[issuer->count]);
                write_all(fd, answer, strlen(answer));
        }
        return NULL;
}

static int refresh(Issuer *issuer, const Route *route) {
        struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
        scoped_fd listener = issuer->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof(address)), 0);
        assert_int_equal(listen(listener, 4), 0);
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, issuer_run, issuer), 0);

        scoped_free char *url = xasprintf("http://127.0.0.1:%u/token", ntohs(address.sin_port));
        json_auto_t *tokens = NULL;
        int r = oauth_refresh(&job, &(OAuth){ url, "id", "s&1", "old+/=", "a b" }, route, &tokens, &error);
        shutdown(listener, SHUT_RDWR);
        pthread_join(thread, NULL);
        output = xstrdup(json_get_string(tokens, "access_token"));
        return r;
}

#define TOKEN "200 OK\r\n\r\n{\"access_token\":\"new\"}"
#define FORM "\r\n\r\ngrant_type=refresh_token&refresh_token=old%2B%2F%3D&scope=a%20b"

static void a_clients_secret_goes_in_the_form_and_then_as_basic(void **state) {
        Issuer issuer = { .answers = (const char *[]){ "401 No\r\n\r\n{\"error\":\"invalid_client\"}", TOKEN, NULL } };
        assert_int_equal(refresh(&issuer, &direct), 0);
        assert_string_equal(output, "new");
        assert_true(ends_with(issuer.requests[0], FORM "&client_id=id&client_secret=s%261"));
        assert_true(ends_with(issuer.requests[1], FORM));
        assert_non_null(strstr(issuer.requests[1], "Authorization: Basic aWQ6cyUyNjE=\r\n"));
}

static void a_refresh_follows_no_redirect(void **state) {
        Issuer issuer = { .answers = (const char *[]){ "307 Moved\r\nLocation: /other\r\n\r\n", TOKEN, NULL } };
        assert_int_equal(refresh(&issuer, &direct), -EIO);
        assert_int_equal(issuer.count, 1);
}

static void a_refresh_obeys_the_administrators_deny(void **state) {
        json_auto_t *deny = json_pack("[{ss}]", "host", "127.0.0.1");
        Issuer issuer = { .answers = (const char *[]){ TOKEN, NULL } };
        assert_int_equal(refresh(&issuer, &(Route){ "", "", "", deny }), -EACCES);
        assert_int_equal(issuer.count, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_command_has_its_users_home_and_is_on_no_command_line),
                TEST(a_command_is_told_of_the_proxy_but_not_of_its_login),
                TEST(output_is_bounded_and_must_be_text),
                TEST(a_failure_quotes_the_last_complaint_without_secrets),
                TEST(nothing_of_a_command_outlives_it),
                TEST(a_clients_secret_goes_in_the_form_and_then_as_basic),
                TEST(a_refresh_follows_no_redirect),
                TEST(a_refresh_obeys_the_administrators_deny),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
