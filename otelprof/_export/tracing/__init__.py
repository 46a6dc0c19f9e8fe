"""The SDK's side of tracing: providers, resources, samplers, limits and span processors."""

from otelprof._export.tracing import limits  # noqa: F401 (first: it imports the SDK where no bad variable can stop it)
from otelprof._export.tracing.tracing import Tracing

__all__ = ["Tracing"]
