"""A private certificate authority, made with OpenSSL."""

import ssl

from harness.shell import Shell


class Authority:
    """`ca` vouches for `cert`, which is for localhost, 127.0.0.1 and `name`."""

    def __init__(self, shell: Shell, name: str = "engine.test") -> None:
        self.ca, self.cert, self.key = (shell.folder / f"{n}.pem" for n in ["ca", "cert", "key"])
        make = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-newkey", "rsa:2048"]
        shell.run(*make, "-subj", "/CN=test authority", "-keyout", "ca.key", "-out", self.ca)
        make += ["-subj", "/CN=test server", "-addext", "basicConstraints=CA:FALSE"]
        make += ["-addext", f"subjectAltName=DNS:localhost,DNS:{name},IP:127.0.0.1"]
        shell.run(*make, "-CA", self.ca, "-CAkey", "ca.key", "-keyout", self.key, "-out", self.cert)

    def server(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.cert, self.key)
        return context

    def client(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)
