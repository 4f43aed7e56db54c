"""The handler of an XLA custom call: it runs a launch on XLA's own buffers, with no Python and no state of its own.

XLA's structs are read as 64-bit words. Their layout is in jaxlib's include/xla/ffi/api/c_api.h.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import extending, types

from qdp_plugins.backends.numba import threads
from qdp_plugins.backends.numba.compiler import ADDRESSES, entry
from qdp_plugins.backends.numba.launch import Launch

KNOWN_VERSIONS = [(0, minor) for minor in range(1, 7)]  # of that header, in JAX 0.7.1 to 0.12.2
EXTENSION, API, ARGUMENT_COUNT, ARGUMENTS, RESULT_COUNT, RESULTS = 1, 2, 7, 9, 12, 14  # in a call frame
DATA = 3  # in a buffer
CREATE_ERROR = 6  # in the API
KIND, METADATA, HANDLER_VERSION = 1, 3, 3  # in an extension, and in its metadata
ASKS_FOR_METADATA = 1

# Cached machine code can hold no address, so it finds these through a symbol.
_SYMBOL = "qdp_xla_settings"
_settings = np.zeros(6, np.int64)
VERSION, ENTRY, KERNELS, HELPER, START_THREAD, JOIN_THREAD = range(len(_settings))

# A call's first two operands are the table and an order, and its last result is scratch memory.
ROUNDS, PARTS, WORKERS, CREW_WORDS, BUFFER_COUNT, FIRST_BUFFER = range(6)  # in the order
TABLE, SCRATCH, ROUND, END_PART, NEXT_PART, NEXT_WORKER, FIRST_THREAD = range(7)  # in the crew, which opens the scratch
ABSENT = -1

intrinsic: Any = extending.intrinsic  # its callers leave out the first argument


def order_for(launch: Launch, buffers: Sequence[int | None]) -> tuple[np.ndarray, int]:
    """A call's order, and its scratch memory in bytes.

    Each of the launch's buffers is given by its place among the call's other operands, and then its results.
    """
    each_round = launch.seconds / max(1, launch.rounds - 2)
    workers = min(launch.workers(), 1 + int(each_round / threads.WORTHWHILE)) if sys.platform != "win32" else 1
    crew = FIRST_THREAD + workers
    places = [ABSENT if place is None else 2 + place for place in buffers]
    order = np.array([launch.rounds, launch.parts, workers, crew, len(places), *places], np.int64)
    return order, 8 * crew + launch.scratch_bytes(workers)


@intrinsic
def _words(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.int64)
    return pointer(types.int64), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@intrinsic
def _setting(_: Any, number: Any) -> Any:
    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        module = builder.module
        settings = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, ir.IntType(64), _SYMBOL)
        return builder.load(builder.gep(settings, arguments))

    return types.int64(types.int64), load


@intrinsic
def _call_c(_: Any, address: Any, words: Any) -> Any:
    """A C function of a tuple of pointers, which returns an int."""

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.extract_value(arguments[1], k) for k in range(len(words))]
        kind = ir.FunctionType(ir.IntType(32), [value.type for value in values])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), values)

    return types.int32(types.int64, types.UniTuple(types.int64, len(words))), call


@intrinsic
def _call_numba(_: Any, address: Any, words: Any) -> Any:
    """A compiled function of a tuple of integers, which never raises."""

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, kinds = [builder.extract_value(arguments[1], k) for k in range(len(words))], [types.int64] * len(words)
        function = builder.inttoptr(arguments[0], context.call_conv.get_function_type(types.int64, kinds).as_pointer())
        return context.call_conv.call_function(builder, function, types.int64, kinds, values)[1]

    return types.int64(types.int64, types.UniTuple(types.int64, len(words))), call


@intrinsic
def _take_number(_: Any, address: Any) -> Any:
    """Reads a counter that threads share, and adds one to it."""

    def add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")

    return types.int64(types.int64), add


@numba.njit
def _run(crew: Any, worker: int, first_round: int, end_round: int, first: int, end: int) -> None:
    arguments = crew[TABLE], _setting(KERNELS), crew[SCRATCH], worker, first_round, end_round, first, end
    _call_numba(_setting(ENTRY), arguments)


def _help(address: int) -> int:
    """Takes parts of the crew's round until none is left."""
    crew, worker = _words(address), _take_number(address + 8 * NEXT_WORKER)
    while True:
        part = _take_number(address + 8 * NEXT_PART)
        if part >= crew[END_PART]:
            return 0
        _run(crew, worker, crew[ROUND], crew[ROUND] + 1, part, part + 1)


def _handle(address: int) -> int:
    frame = _words(address)
    if frame[EXTENSION] and _words(frame[EXTENSION])[KIND] & 0xFFFFFFFF == ASKS_FOR_METADATA:
        _words(_words(frame[EXTENSION])[METADATA])[HANDLER_VERSION] = _setting(VERSION)
        return 0
    operands, results, count = _words(frame[ARGUMENTS]), _words(frame[RESULTS]), frame[ARGUMENT_COUNT]
    order, start = _words(_words(operands[1])[DATA]), _words(results[frame[RESULT_COUNT] - 1])[DATA]
    crew, rounds, parts = _words(start), order[ROUNDS], order[PARTS]
    crew[TABLE], crew[SCRATCH], crew[END_PART] = _words(operands[0])[DATA], start + 8 * order[CREW_WORDS], parts
    for k in range(order[BUFFER_COUNT]):
        place = order[FIRST_BUFFER + k]
        buffer = 0 if place == ABSENT else operands[place] if place < count else results[place - count]
        _words(crew[SCRATCH])[k] = _words(buffer)[DATA] if buffer else 0
    if order[WORKERS] == 1:
        _run(crew, 0, 0, rounds, 0, parts)
        return 0

    # Threads of our own, since this one may be the last of XLA's. The first and the last round are not for sharing.
    _run(crew, 0, 0, 1, 0, parts)
    for number in range(1, rounds - 1):
        crew[ROUND], crew[NEXT_PART], crew[NEXT_WORKER], started = number, 0, 0, 0
        for _ in range(order[WORKERS] - 1):
            thread = start + 8 * (FIRST_THREAD + started)
            started += _call_c(_setting(START_THREAD), (thread, 0, _setting(HELPER), start)) == 0
        _call_c(_setting(HELPER), (start,))
        for k in range(started):
            _call_c(_setting(JOIN_THREAD), (crew[FIRST_THREAD + k], 0))
    _run(crew, 0, rounds - 1, rounds, 0, parts)
    return 0


@cache
def _compiled(function: Callable[[int], int]) -> Any:
    try:
        return numba.cfunc("int64(int64)", cache=True)(function)
    except (RuntimeError, OSError):  # no folder can be written
        return numba.cfunc("int64(int64)")(function)


def native_handler(version: tuple[int, int]) -> Any:
    """As a ctypes function, for an XLA of one of the `KNOWN_VERSIONS`."""
    llvmlite.binding.add_symbol(_SYMBOL, _settings.ctypes.data)
    (run,) = entry().overloads.values()
    _settings[VERSION], _settings[KERNELS] = version[0] | version[1] << 32, ADDRESSES.ctypes.data
    _settings[ENTRY] = run.library.get_pointer_to_function(run.fndesc.llvm_func_name)
    if sys.platform != "win32":
        _settings[HELPER], libc = _compiled(_help).address, ctypes.CDLL(None)
        for number, function in (START_THREAD, libc.pthread_create), (JOIN_THREAD, libc.pthread_join):
            _settings[number] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return _compiled(_handle).ctypes


class _ErrorArguments(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("extension", ctypes.c_void_p),
        ("message", ctypes.c_char_p),
        ("code", ctypes.c_int),
    )


_Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
INVALID_ARGUMENT = 3


def python_handler(function: Callable[[list[int], list[int]], None]) -> Any:
    """Calls the function with the addresses of the operands and of the results. What it raises becomes XLA's error."""

    def words(address: int) -> Any:
        return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))

    def handle(address: int) -> int:
        frame = words(address)
        if frame[EXTENSION] and words(frame[EXTENSION])[KIND] & 0xFFFFFFFF == ASKS_FOR_METADATA:
            return _compiled(_handle).ctypes(address)
        operands, results = (
            words(frame[ARGUMENTS])[: frame[ARGUMENT_COUNT]],
            words(frame[RESULTS])[: frame[RESULT_COUNT]],
        )
        try:
            function([words(each)[DATA] for each in operands], [words(each)[DATA] for each in results])
        except BaseException as error:  # ctypes would print it and go on
            message = f"{type(error).__name__}: {error}".encode(errors="replace")
            arguments = _ErrorArguments(ctypes.sizeof(_ErrorArguments), None, message, INVALID_ARGUMENT)
            return _Function(words(frame[API])[CREATE_ERROR])(ctypes.addressof(arguments))
        return 0

    return _Function(handle)
