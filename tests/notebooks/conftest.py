import sys
from dataclasses import dataclass, field

import pytest
from jupyter_client.manager import KernelManager


@dataclass
class Output:
    """What a cell gave: its streams' text, its error, and each thing that it displayed, by media type."""

    text: str = ""
    error: str | None = None
    displayed: list[dict] = field(default_factory=list)

    def add(self, message):
        content = message["content"]
        self.text += content.get("text", "")
        if "evalue" in content:
            self.error = f"{content['ename']}: {content['evalue']}"
        if "data" in content:
            self.displayed.append(content["data"])


@pytest.fixture(autouse=True)
def jupyter_home(tmp_path_factory, monkeypatch):
    """Jupyter reads none of the user's settings, and its kernel is this Python."""
    home = tmp_path_factory.mktemp("jupyter")
    for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(home / name.lower()))
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=":")
    return home


@pytest.fixture
def cell(tmp_path, jupyter_home):
    """Runs code as the next cell of a real kernel, and returns its `Output`."""
    manager = KernelManager(transport="ipc", ip=str(jupyter_home / "kernel"))
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()

    def run(code):
        output = Output()
        client.execute_interactive(code, output_hook=output.add, timeout=120)
        return output

    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
