"""The C interface of a Kokkos Tools library. Every function returns nothing, and each may be absent."""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import Any

from otelprof.backends._protocol import BackendUnavailable

_INTERFACE_VERSION = 20240906
_SETTINGS_BYTES = 256
_Fence = ctypes.CFUNCTYPE(None, c_uint32)


class _Services(ctypes.Structure):
    _fields_ = (("fence", _Fence), ("padding", c_void_p * 31))


# Tools keep this pointer. Python has no device to wait for, so any harmless C function does; a Python one would swallow
# a Ctrl-C that came while it ran.
_SERVICES = _Services(ctypes.cast(ctypes.CDLL(None).getpid, _Fence))


class ToolLibrary:
    def __init__(self, path: str) -> None:
        # Whoever loaded it first, a Kokkos in this process as a rule, also starts and finalizes it.
        self.is_ours = not _is_loaded(path)
        try:
            self._library = ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_GLOBAL)
        except OSError as error:
            raise BackendUnavailable(f"{error}; KOKKOS_TOOLS_LIBS must name a Kokkos Tools library") from None
        if not any(hasattr(self._library, f"kokkosp_{name}") for name in ("init_library", "push_profile_region")):
            raise BackendUnavailable(f"{path} is not a Kokkos Tools library; name one in KOKKOS_TOOLS_LIBS")
        self.push = self._function("push_profile_region", c_char_p)
        self.pop = self._function("pop_profile_region")
        self.event = self._function("profile_event", c_char_p)
        self.start_section = self._function("start_profile_section", c_uint32)
        self.stop_section = self._function("stop_profile_section", c_uint32)
        self.destroy_section = self._function("destroy_profile_section", c_uint32)
        self._create_section = self._function("create_profile_section", c_char_p, POINTER(c_uint32))

    def initialize(self, arguments: Sequence[str]) -> None:
        if not self.is_ours:
            return
        self._function("init_library", c_int, c_uint64, c_uint32, c_void_p)(0, _INTERFACE_VERSION, 0, None)
        requests = ctypes.create_string_buffer(b"\1", _SETTINGS_BYTES)
        self._function("request_tool_settings", c_uint32, c_void_p)(1, requests)
        self._function("provide_tool_programming_interface", c_uint32, _Services)(1, _SERVICES)
        if len(arguments) > 1:
            self._argv = (c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments), None)
            self._function("parse_args", c_int, POINTER(c_char_p))(len(arguments), self._argv)

    def finalize(self) -> None:
        if self.is_ours:
            self._function("finalize_library")()

    def create_section(self, name: bytes) -> int:
        section = c_uint32()
        self._create_section(name, ctypes.byref(section))
        return section.value

    def _function(self, name: str, *argument_types: Any) -> Callable[..., None]:
        function = getattr(self._library, f"kokkosp_{name}", None)
        if function is None:
            return lambda *_: None
        function.argtypes, function.restype = argument_types, None
        return function  # type: ignore[no-any-return]


def _is_loaded(path: str) -> bool:
    try:
        ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
