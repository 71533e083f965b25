"""A real S3 server on loopback: SeaweedFS, which checks signatures."""

import json
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from harness.shell import Shell
from harness.tools import TOOLS

KEY_ID, SECRET = "PLACEHOLDER0KEY0ID", "placeholder/secret+0123456789"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
BUCKET = "rollouts"


class S3:
    def __init__(self, shell: Shell) -> None:
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (shell.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ["master", "volume", "filer", "s3"]
        names = [f"{part}.port{kind}" for part in parts for kind in ["", ".grpc"]]
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
            ports = {name: one.getsockname()[1] for name, one in zip(names, sockets, strict=True)}
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        server = shell.start(
            TOOLS / "s3/bin/weed",
            *["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"],
            *["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=16"],
            *["-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"],
            *["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"],
            *[f"-{name}={port}" for name, port in ports.items()],
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        while True:
            assert server.poll() is None, "SeaweedFS ended"
            try:
                self.client.create_bucket(Bucket=BUCKET)
                return
            except (BotoCoreError, ClientError):
                time.sleep(0.2)

    def download(self, prefix: str, folder: Path) -> None:
        for page in self.client.get_paginator("list_objects_v2").paginate(
            Bucket=BUCKET, Prefix=f"{prefix}/"
        ):
            for key in [entry["Key"] for entry in page.get("Contents", [])]:
                path = folder / key.removeprefix(f"{prefix}/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
