"""Loads `torch_compile` once the program has imported PyTorch's compiler, which otelprof itself never does."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from otelprof import _notices

_COMPILER = "torch._dynamo"


def install() -> None:
    """Adapts the compiler now if it is loaded, and otherwise when it is."""
    if sys.modules.get(_COMPILER):
        _adapt()
    else:
        sys.meta_path.insert(0, _CompilerFinder())


class _CompilerFinder:
    """Leaves every import to the finders after it, and follows that of the compiler with `_adapt`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Returns the compiler's spec, with a loader that also adapts it; None for any other module."""
        if name != _COMPILER:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _COMPILER:  # a loader may serve many modules
                    _adapt()

            spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def _adapt() -> None:
    try:
        import otelprof._regions.torch_compile  # noqa: F401
    except Exception as error:
        _notices.report(f"with this version of PyTorch, regions inside torch.compile may break its graphs ({error!r})")
