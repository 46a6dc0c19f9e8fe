"""The manual's notebook, run in JupyterLab in a real browser."""

import json
import math
import os
import secrets
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support import browser
from tests.support.manual import examples
from tests.support.programs import until

OPTIONS = [
    *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.expose_app_in_browser=True"),
    *("--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
    *("--LabApp.extension_manager=readonly", "--ServerApp.terminals_enabled=False"),
    "--ServerApp.jpserver_extensions={'jupyter_lsp': False}",
]


@pytest.fixture
def lab(tmp_path, jupyter_home):
    """The origin and the token of a JupyterLab that serves `tmp_path`."""
    settings = jupyter_home / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", *OPTIONS]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "JUPYTER_TOKEN": token}) as server:
        try:
            note = jupyter_home / f"jupyter_runtime_dir/jpserver-{server.pid}.json"
            port = json.loads(until(lambda: note.read_text(), 120))["port"]
            yield f"http://127.0.0.1:{port}", token
        finally:
            server.terminate()


def test_the_manuals_cells_each_show_a_report_that_works(lab, tmp_path):
    origin, token = lab
    cells = [nbformat.v4.new_code_cell(code.strip()) for code in examples("guide", "ipython")]
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "solver.ipynb")

    with browser.page(origin, size=(1200, 4000)) as page:
        page.set_default_timeout(120_000)
        errors = []
        page.on("pageerror", errors.append)
        page.goto(f"{origin}/lab/tree/solver.ipynb?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")

        frames = page.locator(".jp-OutputArea iframe")
        for number, region in enumerate(["assemble", "train"]):
            frames.nth(number).content_frame.get_by_role("cell", name=region, exact=True).first.wait_for()
        assert frames.count() == 2
        height = frames.first.content_frame.locator("main").evaluate("main => main.getBoundingClientRect().height")
        expect(frames.first).to_have_css("height", f"{math.ceil(height)}px", timeout=120_000)
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts() == []
        assert (errors, page.refused) == ([], [])
