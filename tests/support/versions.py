"""For tests whose yardstick is the SDK itself, as it has been since 1.46."""

import pytest
from opentelemetry.sdk.version import __version__

_IS_OLDER = tuple(map(int, __version__.split(".")[:2])) < (1, 46)
needs_recent_sdk = pytest.mark.skipif(_IS_OLDER, reason="OpenTelemetry before 1.46 behaves otherwise")
