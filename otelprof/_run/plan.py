"""What all the processes of a run agree on. It is stored beside the spools and handed to children: no credentials."""

import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otelprof._run import clock, launcher
from otelprof._run.ranks import expand, find_rank
from otelprof.settings import SETTINGS, Settings, is_switched_off

PLAN_VERSION = 1


@dataclass(frozen=True)
class Plan:
    id: str
    key: str  # runs that would have the same key are one run
    root: str | None  # the folder of the run's folder
    lineage: str  # the same for each run that one process begins
    settings: Settings
    output: str | None  # absolute
    otlp_url: str | None  # for messages, and for recovery
    otlp_protocol: str | None
    epoch_offset: int
    start_ns: int
    host: str
    rank: int | None
    patron: str | None
    overrules_off: bool  # an argument switched profiling on, though OTELPROF_ENABLE says off

    def to_json(self) -> str:
        settings = {name: getattr(self.settings, name) for name in SETTINGS}
        changed = {name: value for name, value in settings.items() if value != SETTINGS[name].default}
        return json.dumps({**vars(self), "settings": changed, "version": PLAN_VERSION})

    @staticmethod
    def from_json(text: str | bytes) -> "Plan":
        """Raises ValueError for anything but a plan."""
        try:
            stored = json.loads(text)
            if (version := stored["version"]) != PLAN_VERSION:
                raise ValueError(f"it has format version {version}; upgrade otelprof to read it")
            given: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in stored["settings"].items()
                if name in SETTINGS
            }
            stored["settings"] = Settings(**given)
            return Plan(**{field.name: stored[field.name] for field in dataclasses.fields(Plan)})
        except (TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError(f"it is not a run's description ({error!r})") from None

    def is_for_this_process(self) -> bool:
        """False where a launcher has carried it to another host or rank, which needs a run of its own."""
        rank = find_rank()
        return self.host == os.uname().nodename and (rank is None or not rank.may_have_peers or rank.rank == self.rank)


def make_plan(settings: Settings, root: Path | None, lineage: str, otlp: tuple[str, str] | None, service: str) -> Plan:
    run_id, patron, rank = os.urandom(16).hex(), launcher.find_patron(), find_rank()
    output = expand(settings.filename) if settings.filename else None
    if output:
        meeting: object = os.path.realpath(output)
    elif settings.prometheus_port:
        meeting = (service, settings.prometheus_host, settings.prometheus_port)
    else:
        meeting = (service, otlp, patron or run_id)
    offset = clock.epoch_offset()
    return Plan(
        id=run_id,
        key=hashlib.sha256(ascii((os.uname().nodename, meeting)).encode()).hexdigest()[:20],
        root=str(root) if root else None,
        lineage=lineage,
        settings=settings,
        output=output,
        otlp_url=otlp[0] if otlp else None,
        otlp_protocol=otlp[1] if otlp else None,
        epoch_offset=offset,
        start_ns=clock.monotonic_ns() + offset,
        host=os.uname().nodename,
        rank=rank.rank if rank else None,
        patron=patron,
        overrules_off=is_switched_off(),
    )
