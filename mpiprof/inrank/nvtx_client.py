"""Open an NVTX range that nsys sees, without the nvtx package or a CUDA build of PyTorch.

NVTX has no library of its own. A program hands the tool a table, the tool fills it with its functions, and the
program calls those. The numbers here are from nvtxTypes.h of NVTX 3.
"""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p

_CALLBACKS_TABLE = 1  # NVTX_ETID_CALLBACKS
_CORE_MODULE = 1  # NVTX_CB_MODULE_CORE
_RANGE_START = 5  # NVTX_CBID_CORE_RangeStartA
_RANGE_END = 7  # NVTX_CBID_CORE_RangeEnd
_SLOTS = 16  # in the table of each module that has functions
_MODULES = 7

_GetModuleTable = CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint))
_GetExportTable = CFUNCTYPE(c_void_p, c_uint32)


class _Callbacks(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("get_module_table", _GetModuleTable))


class NvtxClient:
    """A connection to the tool that NVTX_INJECTION64_PATH names."""

    def __init__(self) -> None:
        # The tool keeps pointers into all of these, so they live as long as this object.
        self._functions = [(c_void_p * _SLOTS)() for _ in range(_MODULES)]
        self._tables = [_pointers_to(functions) for functions in self._functions]
        self._callbacks = _Callbacks(ctypes.sizeof(_Callbacks), _GetModuleTable(self._give_module_table))
        self._get_export_table = _GetExportTable(self._give_export_table)
        tool = ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"])
        tool.InitializeInjectionNvtx2(self._get_export_table)
        if not (self._address(_RANGE_START) and self._address(_RANGE_END)):
            raise OSError("the tool does not take NVTX ranges")

    def _address(self, slot: int) -> int:
        return self._functions[_CORE_MODULE][slot] or 0

    def _give_export_table(self, number: int) -> int | None:
        return ctypes.addressof(self._callbacks) if number == _CALLBACKS_TABLE else None

    def _give_module_table(self, module: int, table: ctypes._Pointer[c_void_p], size: ctypes._Pointer[c_uint]) -> bool:
        if not 0 < module < _MODULES:
            return False
        if table:
            table[0] = ctypes.addressof(self._tables[module])
        if size:
            size[0] = _SLOTS
        return True

    def start_range(self, name: str) -> int:
        """Open a range, and give its number."""
        start = CFUNCTYPE(c_uint64, c_char_p)(self._address(_RANGE_START))
        return int(start(name.encode()))

    def end_range(self, number: int) -> None:
        CFUNCTYPE(None, c_uint64)(self._address(_RANGE_END))(number)

    def mark(self, name: str) -> None:
        self.end_range(self.start_range(name))


@functools.lru_cache(maxsize=None)
def connect() -> NvtxClient | None:
    """Give the process's connection, or None if it runs under no such tool."""
    try:
        return NvtxClient()
    except (AttributeError, KeyError, OSError):
        return None


def _pointers_to(functions: ctypes.Array[c_void_p]) -> ctypes.Array[c_void_p]:
    """Give the address of each slot, and then a null pointer."""
    first = ctypes.addressof(functions)
    return (c_void_p * (_SLOTS + 1))(*(first + slot * ctypes.sizeof(c_void_p) for slot in range(_SLOTS)))
