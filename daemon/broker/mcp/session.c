#include "daemon/broker/mcp/session.h"

#include "daemon/broker/mcp/remote.h"

Session *session_new(void) {
        return session_ref(xnew(Session));
}

Session *session_ref(Session *session) {
        if (session)
                session->references++;
        return session;
}

void session_unref(Session *session) {
        if (!session || --session->references > 0)
                return;
        if (session->process)
                process_stop(session->process);
        process_free(session->process);
        free(session->id);
        free(session);
}

bool session_is_usable(Session *session) {
        return session && (session->process ? !process_has_ended(session->process) : !session->forgotten);
}

void session_end(Session *session, const Server *server, const Route *route) {
        Caller aside = caller_aside(server, route);
        if (session->process)
                process_stop(session->process);
        else if (session->id && !session->forgotten)
                remote_tell(&aside, session, "DELETE", NULL, &(Error){ 0 });
}

int session_send(Session *session, Caller *caller, const json_t *message, Error *error) {
        return session->process ? process_send(session->process, message, error)
                                : remote_tell(caller, session, "POST", message, error);
}
