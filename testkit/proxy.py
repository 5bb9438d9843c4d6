"""A proxy in front of the real server, which counts requests and lets a test break some."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

DROP = object()


class Proxy:
    """`before(request)` and `after(request)` may return DROP, or (status, content type, body) to answer with."""

    def __init__(self, upstream):
        self.requests = []
        self.before = self.after = lambda request: None
        self.without_headers = {"host", "accept-encoding"}
        self._upstream = httpx.Client(base_url=upstream, trust_env=False, timeout=60)
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def relay(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                answer = proxy._answer(self.command, self.path, self.headers, body)
                if answer is DROP:
                    self.close_connection = True
                    return
                self.send_response(answer[0])
                self.send_header("Content-Type", answer[1])
                self.send_header("Content-Length", str(len(answer[2])))
                self.end_headers()
                self.wfile.write(answer[2])

            do_GET = do_POST = do_PATCH = do_DELETE = relay

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _answer(self, method, path, headers, body):
        request = f"{method} {path}"
        self.requests.append(request)
        if instead := self.before(request):
            return instead
        kept = {name: value for name, value in headers.items() if name.lower() not in self.without_headers}
        response = self._upstream.request(method, path, headers=kept, content=body)
        return self.after(request) or (response.status_code, response.headers.get("content-type", ""), response.content)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._upstream.close()
