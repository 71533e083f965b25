"""A sidecar that puts a system message before each Chat request, and streams the reply back."""

import json
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PORT, NEXT, RULE = int(sys.argv[1]), urlsplit(sys.argv[2]), sys.argv[3]


class Sidecar(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request["messages"].insert(0, {"role": "system", "content": RULE})
        # The hops behind know the call's session by its id.
        headers = {"content-type": "application/json", "x-request-id": self.headers["x-request-id"]}
        onward = HTTPConnection(NEXT.netloc)
        onward.request("POST", NEXT.path + self.path, json.dumps(request), headers)
        with onward.getresponse() as reply:
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            while chunk := reply.read1():
                self.wfile.write(chunk)


ThreadingHTTPServer(("127.0.0.1", PORT), Sidecar).serve_forever()
