"""Real servers with two workers: every request is answered, and its span arrives once, from the worker that answered.

The session is made in one of three places: the application's `module`, the server's own `config`, or the `hook` that
the server calls in each new worker.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from tests.hosts.checks import DEADLINE, assert_no_complaints, await_delivery, work_in
from tests.support.ports import free_ports
from tests.support.programs import until, write_program

ROUND = 12

# Imported from each of the three places, and makes the session in one.
TELEMETRY = """
    import os

    def start(place):
        global session
        if place == os.environ["SESSION_PLACE"]:
            from otelprof import TracingSession

            session = TracingSession()
"""
APPLICATION = """
    import os, time
    import telemetry
    from otelprof import ProfilingRegion

    telemetry.start("module")

    def work(number):
        if number:
            with ProfilingRegion("work", attributes={"number": int(number)}):
                time.sleep(0.01)
        return str(os.getpid()).encode()

    def wsgi(environment, start_response):
        start_response("200 OK", [])
        return [work(environment["PATH_INFO"][1:])]

    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            body = work(scope["path"][1:])
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body})
"""
FILES = {
    "telemetry.py": TELEMETRY,
    "application.py": APPLICATION,
    "gunicorn.conf.py": """
        import telemetry

        telemetry.start("config")

        def post_fork(server, worker):
            telemetry.start("hook")
    """,
    "uwsgi_config.py": """
        import telemetry, uwsgi

        telemetry.start("config")
        uwsgi.post_fork_hook = lambda: telemetry.start("hook")
    """,
    "uwsgi_main.py": """
        import pyuwsgi

        pyuwsgi.run()
    """,
    "uvicorn_main.py": """
        import sys
        import telemetry, uvicorn

        if __name__ == "__main__":
            telemetry.start("config")
            uvicorn.run("application:asgi", host="127.0.0.1", port=int(sys.argv[1]), workers=2, access_log=False)
    """,
    "celeryconfig.py": """
        import telemetry
        from celery.signals import worker_process_init

        telemetry.start("config")
        worker_process_init.connect(lambda **_: telemetry.start("hook"), weak=False)
    """,
    "tasks.py": """
        import json, os
        from pathlib import Path
        from celery import Celery
        import application

        app = Celery()
        app.config_from_object("celeryconfig")
        app.conf.update(json.loads(os.environ["BROKER"]), worker_prefetch_multiplier=100)

        @app.task(name="work")
        def work(number):
            Path(f"answer-{number}").write_bytes(application.work(number))
    """,
}

GUNICORN = "-m gunicorn --bind=127.0.0.1:{port} --no-control-socket --workers=2"
GUNICORN_WORKERS = {
    "sync": "application:wsgi",
    "gthread": "--worker-class=gthread --threads=4 application:wsgi",
    "gevent": "--worker-class=gevent application:wsgi",
    "uvicorn": "--worker-class=uvicorn_worker.UvicornWorker application:asgi",
}
UWSGI = (
    "uwsgi_main.py --http-socket=127.0.0.1:{port} --master --processes=2 --die-on-term --need-app --disable-logging "
    "--shared-import=uwsgi_config --module=application:wsgi"
)
# A server's command, and the places to try.
SERVERS = {
    **{f"gunicorn-{kind}": (f"{GUNICORN} {rest}", "module config hook") for kind, rest in GUNICORN_WORKERS.items()},
    **{
        f"gunicorn-{kind}-preload": (f"{GUNICORN} --preload {rest}", "module config")
        for kind, rest in GUNICORN_WORKERS.items()
    },
    "uwsgi": (UWSGI, "module config hook"),
    "uwsgi-threads": (f"{UWSGI} --threads=4", "module"),
    "uwsgi-fork-hooks": (f"{UWSGI} --py-call-uwsgi-fork-hooks", "module"),
    "uwsgi-lazy": (f"{UWSGI} --lazy-apps", "module config"),
    "uvicorn": ("uvicorn_main.py {port}", "module config"),
}
CASES = [(server, place) for server, (_, places) in SERVERS.items() for place in places.split()]


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, source in FILES.items():
        write_program(tmp_path, source, name)


def assert_serves_and_delivers(server, ask, destination, folder):
    """The first round's spans must arrive while the server is idle, and the second's although it is stopped at once."""
    with ThreadPoolExecutor(ROUND) as clients:
        pids = list(clients.map(ask, range(ROUND)))
        await_delivery(destination, ROUND)
        pids += clients.map(ask, range(ROUND, 2 * ROUND))
    server.terminate()
    assert server.wait(DEADLINE) == 0
    assert work_in(destination.spans()) == list(enumerate(pids))
    assert_no_complaints(folder)


@pytest.mark.parametrize(("name", "place"), CASES)
def test_web_server(tmp_path, launch, destination, name, place):
    def ask(number=""):
        with urlopen(f"http://127.0.0.1:{port}/{number}", timeout=DEADLINE) as response:
            return int(response.read())

    def are_both_workers_up():
        assert server.poll() is None
        with ThreadPoolExecutor(4) as clients:
            workers.update(clients.map(ask, [""] * 4))
        return len(workers) >= 2

    [port], workers = free_ports(1), set()
    server = launch(*SERVERS[name][0].format(port=port).split(), env={**destination.env, "SESSION_PLACE": place})
    until(are_both_workers_up, DEADLINE)
    assert_serves_and_delivers(server, ask, destination, tmp_path)


@pytest.mark.parametrize("place", ["module", "config", "hook"])
def test_celery_prefork(tmp_path, launch, destination, place, monkeypatch):
    monkeypatch.setitem(sys.modules, "greenlet", None)  # once loaded here, it would change later tests' regions
    from celery import Celery

    def ask(number):
        with sending:  # the broker's client is not safe to share
            client.send_task("work", [str(number)])
            for message in outbox.iterdir():  # the worker dies of a file that is not yet written
                message.rename(queue / message.name)
        return int(until((tmp_path / f"answer-{number}").read_bytes, DEADLINE))

    (queue := tmp_path / "queue").mkdir()
    (outbox := tmp_path / "outbox").mkdir()
    folders = {"data_folder_in": str(queue), "data_folder_out": str(outbox), "control_folder": str(tmp_path / "ctl")}
    broker = {"broker_url": "filesystem://", "broker_transport_options": {**folders, "polling_interval": 0.02}}
    env = {**destination.env, "SESSION_PLACE": place, "BROKER": json.dumps(broker)}
    options = "--pool=prefork --concurrency=2 --without-gossip --without-mingle --without-heartbeat"
    server = launch("-m", "celery", "--app=tasks", "worker", *options.split(), env=env)
    sending = threading.Lock()
    with Celery(set_as_current=False, changes=broker) as client:
        assert_serves_and_delivers(server, ask, destination, tmp_path)
