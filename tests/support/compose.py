"""The servers of docker-compose.yml as plain processes, with its flags and files. Addresses and paths change."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from tests.support import tools
from tests.support.ports import reserved_port
from tests.support.programs import until

SERVICES = yaml.safe_load((tools.ROOT / "docker-compose.yml").read_text())["services"]
LISTENING = {"collector": (4317, 4318, 8888), "jaeger": (4317, 16685, 16686), "prometheus": (9090,)}


class Server:
    """A process that listens on `ports` while it is entered. `stop()` and `start()` restart it."""

    def __init__(self, command, ports, log, env=None):
        self._command, self._ports, self.log = command, ports, log
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL")} | (env or {})

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)
        try:
            until(self._is_listening)
        except BaseException:
            self.kill()
            raise

    def stop(self):
        self.process.terminate()
        self.process.wait(120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        for port in self._ports:
            socket.create_connection(("127.0.0.1", port)).close()
        return True


class Stack(ExitStack):
    """Each service has its container's files under `folder`. Leaving the stack ends those that were started."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._ports = {
            (name, port): self.enter_context(reserved_port()) for name in LISTENING for port in LISTENING[name]
        }
        for name in LISTENING:
            self._mount(name)

    def url(self, name, port):
        return f"http://127.0.0.1:{self._ports[name, port]}"

    def file(self, name, path):
        """What the service's container has at `path`."""
        return self._folder / name / path.lstrip("/")

    @contextmanager
    def editing(self, name):
        """Gives the service's configuration, to be changed before it starts."""
        file = self.file(name, SERVICES[name]["command"][0].partition("=")[2])
        config = yaml.safe_load(file.read_text())
        yield config
        file.write_text(yaml.safe_dump(config))

    def start(self, name, *flags):
        command = [tools.program("otelcol" if name == "collector" else name)]
        command += [self._localized(name, flag) for flag in SERVICES[name]["command"]] + list(flags)
        if name == "prometheus":
            command.append(self._localized(name, "--web.listen-address=0.0.0.0:9090"))
        ports = [self._ports[name, port] for port in LISTENING[name]]
        return self.enter_context(
            Server(command, ports, self._folder / f"{name}.log", SERVICES[name].get("environment"))
        )

    def _mount(self, name):
        for source, target in _mounts(name):
            if not source.startswith("./"):
                self.file(name, target).mkdir(parents=True)
                continue
            root = tools.ROOT / source
            for path in root.iterdir() if root.is_dir() else [root]:
                copy = self.file(name, target) / path.relative_to(root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self._localized(name, path.read_text()))

    def _localized(self, name, text):
        def address(found):
            host, separator, port = found.groups()
            return f"127.0.0.1{separator}{self._ports[host if host in LISTENING else name, int(port)]}"

        text = re.sub(rf"\b(0\.0\.0\.0|{'|'.join(LISTENING)})(:|, port: )(\d+)", address, text)
        targets = "|".join(re.escape(target) for _, target in _mounts(name))
        return re.sub(rf"(?<=[= ])(?:{targets})", lambda found: str(self.file(name, found[0])), text)


def _mounts(name):
    return [volume.split(":")[:2] for volume in SERVICES[name]["volumes"]]
