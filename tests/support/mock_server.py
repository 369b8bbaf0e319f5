"""An OpenAI-compatible server on loopback, which misbehaves as a test tells it to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply(content="ok", finish="stop", usage=None, logprobs=None, **message):
    choice = {
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish,
        "logprobs": logprobs,
    }
    return 200, {
        "choices": [choice],
        "usage": usage or {"prompt_tokens": 50, "completion_tokens": 1},
    }


def error(status, message, **headers):
    return status, {"error": {"message": message}}, headers


class MockServer:
    """`answer(text, body)` serves chats, `complete(body)` plain text and `probe(body)` probes."""

    def __init__(self):
        self.answer = lambda text, body: reply()
        self.probe = lambda body: reply()
        self.complete = lambda body: error(404, "no such route")
        self.requests, self.keys = [], set()
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                mock.keys.add(self.headers["authorization"])
                status, content, *headers = mock._serve(self.path, body)
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in (headers[0] if headers else {}).items():
                        self.send_header(name.replace("_", "-"), value)
                    self.send_header("content-type", "application/json")
                    self.send_header("content-length", str(len(data)))
                    self.end_headers()
                    self.wfile.write(data)

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 64
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.spec = f"openai:mock@{self.url}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, path, body):
        with self._lock:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if "/chat/" not in path:
                return self.complete(body)
            text = body["messages"][-1]["content"]
            if text.startswith("Count from one"):
                return self.probe(body)
            self.requests.append(body)
            return self.answer(text, body)
        finally:
            with self._lock:
                self.in_flight -= 1
