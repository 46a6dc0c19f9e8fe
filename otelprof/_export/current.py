"""The way from the SDK's long-lived providers to whichever pipeline is recording now."""

from typing import TYPE_CHECKING

from otelprof._regions.region import active_recorder

if TYPE_CHECKING:
    from otelprof._runtime.pipeline import Pipeline


def current_pipeline() -> "Pipeline | None":
    """A child that has had no region yet joins its parent's run first."""
    return recorder.pipeline if (recorder := active_recorder()) else None
