"""Runs oteltest's OTLP receivers on the standard ports, and adds each export to a file."""

import importlib
import json
import logging
import sys
import time
from pathlib import Path
from typing import Any

# These are in the monitoring tools' own environment, which mypy does not see.
sink = importlib.import_module("oteltest.sink")
json_format = importlib.import_module("google.protobuf.json_format")


class ToFile:
    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self.handle_metrics = self.handle_logs = self.handle_trace

    def handle_trace(self, request: Any, headers: dict[str, str]) -> None:
        export = {"protocol": self.protocol, "headers": headers}
        with open(sys.argv[1], "a") as out:
            out.write(json.dumps(export | json_format.MessageToDict(request)) + "\n")


log = logging.getLogger()
grpc, http = sink.GrpcSink(ToFile("grpc"), log), sink.HttpSink(ToFile("http/protobuf"), log)
if pem_files := sys.argv[2:]:
    key, chain = (Path(name).read_bytes() for name in pem_files)
    credentials = importlib.import_module("grpc").ssl_server_credentials([(key, chain)])
    grpc.svr.add_secure_port("127.0.0.1:4319", credentials)
grpc.start()
http.start()
while http.httpd is None:
    time.sleep(0.01)
print("ready", flush=True)
grpc.wait_for_termination()
