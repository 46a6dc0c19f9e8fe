"""otelprof recover: delivers what dead runs left in their spools."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer


def command(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the dead runs here, not where they were going.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(help="Send the dead runs' spans to this OTLP collector.")] = None,
    spool_dir: Annotated[
        Path | None, typer.Option(help="Where the runs kept their spools, if not the default.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to keep trying each batch.")] = 10,
) -> None:
    """Deliver what killed or crashed programs left in their spools. Live processes are left alone."""
    from otelprof._errors import OtelprofError
    from otelprof._run import trace_file
    from otelprof._runtime import recovery
    from otelprof.linux.ftrace import instances_of, remove_stale_instances
    from otelprof.offline._text import plural
    from otelprof.settings import check_argument, resolve

    if output and endpoint:
        raise OtelprofError("give -o or --endpoint, not both; `otelprof send FILE` sends a file afterwards")
    if output:
        trace_file.check_writable(check_argument("filename", output))
    settings = resolve(spool_dir=spool_dir, endpoint=endpoint)
    parts: list[Path] = []
    instances: list[str] = []
    found = failed = 0
    for run in recovery.find_runs(settings.spool_dir):
        instances += instances_of(run.path)
        part = output and output.absolute().with_name(f"{output.name}.{run.path.name}.otlp")
        try:
            recovered = recovery.recover_run(run, copy_to=part, endpoint=endpoint, timeout=timeout)
        except (recovery.NotDelivered, TimeoutError) as error:
            print(f"otelprof: {error}", file=sys.stderr)
            failed += 1
            continue
        if recovered is None:
            continue
        found += 1
        parts += [part] if part else []
        places = [str(output)] if output else recovered.destinations
        spans, spools = plural(recovered.spans, "span"), plural(recovered.processes, "spool")
        print(f"{recovered.service}: recovered {spans} from {spools}", end="")
        print(f" to {' and '.join(places)}" if places else "")
        if recovered.loss:
            print(f"otelprof: {recovered.loss}", file=sys.stderr)
        if endpoint and recovered.file and not recovered.was_sent:
            failed += not _send(recovered.file, endpoint, timeout)
    if output and parts:
        _join(parts, output)
    for instance in remove_stale_instances(instances if settings.spool_dir else None):
        print(f"Removed the tracefs instance {instance}")
    if failed:
        raise typer.Exit(1)
    if not found:
        print("Nothing to recover.")


def _join(parts: list[Path], output: Path) -> None:
    from otelprof.offline import convert

    if len(parts) == 1 and output.suffix.lower() == ".otlp":
        shutil.move(parts[0], output)
        return
    convert(parts, output)
    for part in parts:
        part.unlink()


def _send(file: Path, endpoint: str, timeout: float) -> bool:
    from otelprof.offline import load, send
    from otelprof.offline._text import plural

    delivery = send(load([file]), endpoint, timeout=timeout)
    print(f"Sent {plural(delivery.sent, 'span')} to {endpoint}")
    if delivery.lost:
        print(f"otelprof: {delivery.trouble}. Try again with `otelprof send {file}`", file=sys.stderr)
    return not delivery.lost
