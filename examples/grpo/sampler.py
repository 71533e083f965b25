"""llama.cpp as the sampler. It takes new weights by a restart on a rewritten GGUF file."""

import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import gguf
from numpy.typing import NDArray


class Sampler:
    def __init__(self, model: Path, scratch: Path, layers: int, threads: int) -> None:
        self._file = shutil.copyfile(model, scratch / "policy.gguf")
        self._log = scratch / "llama.log"
        self._names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
        self._tensors = {each.name: each.data for each in gguf.GGUFReader(self._file, "r+").tensors}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._flags = f"--port {self._port} --ctx-size 1024 --parallel 1 --threads {threads}"
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self) -> "Sampler":
        command = ["llama-server", "--model", str(self._file), *self._flags.split()]
        with self._log.open("w") as log:
            self._server = subprocess.Popen(command, stdout=log, stderr=log)
        while not self._is_ready():
            if self._server.poll() is not None:
                raise RuntimeError(f"llama-server ended:\n{self._log.read_text()}")
            time.sleep(0.1)
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.terminate()
        self._server.wait()

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Takes weights by their Transformers names. Not Q or K, whose rows GGUF reorders."""
        self.__exit__()
        for name, values in weights.items():
            self._tensors[str(self._names.get_name(name, try_suffixes=[".weight"]))][:] = values
        self.__enter__()

    def _is_ready(self) -> bool:
        connection = HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()
