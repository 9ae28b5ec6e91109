"""HTTP/2 origins: one that answers as a test says, and, when this file is run, a real gRPC server."""
import sys
from concurrent.futures import ThreadPoolExecutor

import h2.config
import h2.connection
import h2.events
import h2.settings


class Http2Origin:
    """A handler for origins.tcp(). It notes the headers of `requests`, and calls answer(headers, size of the body) for
    the pieces of each response. It serves one response at a time."""

    def __init__(self, answer):
        self.answer = answer
        self.requests = []

    def __call__(self, sock):
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
        peer.initiate_connection()
        peer.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 1 << 20})
        peer.increment_flow_control_window(1 << 20)
        heads, sizes, whole = {}, {}, []

        def listen():
            sock.sendall(peer.data_to_send())
            if not (data := sock.recv(1 << 20)):
                raise ConnectionError("the client has left")
            for event in peer.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    heads[event.stream_id], sizes[event.stream_id] = dict(event.headers), 0
                    self.requests.append(heads[event.stream_id])
                elif isinstance(event, h2.events.DataReceived):
                    sizes[event.stream_id] += len(event.data)
                    peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    whole.append(event.stream_id)

        while True:
            while not whole:
                listen()
            stream = whole.pop(0)
            peer.send_headers(stream, [(":status", "200")])
            for piece in self.answer(heads[stream], sizes[stream]):
                while piece:
                    while not (room := min(peer.local_flow_control_window(stream), peer.max_outbound_frame_size)):
                        listen()
                    peer.send_data(stream, piece[:room])
                    piece = piece[room:]
                sock.sendall(peer.data_to_send())
            peer.end_stream(stream)


def serve_grpc(address, certificate_and_key):
    """Says its port, and serves until its input ends. gRPC's threads do not suit a process that forks."""
    import grpc

    def chat(messages, context):
        context.set_trailing_metadata([("farewell", "bye")])
        return (message.upper() for message in messages)

    def missing(message, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Test", {
        "Chat": grpc.stream_stream_rpc_method_handler(chat), "Missing": grpc.unary_unary_rpc_method_handler(missing)})])
    if certificate_and_key:
        with open(certificate_and_key, "rb") as file:
            certificate, begin, key = file.read().partition(b"-----BEGIN PRIVATE KEY-----")
        port = server.add_secure_port(f"{address}:0", grpc.ssl_server_credentials([(begin + key, certificate)]))
    else:
        port = server.add_insecure_port(f"{address}:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0)


if __name__ == "__main__":
    serve_grpc(*sys.argv[1:])
