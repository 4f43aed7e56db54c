"""The `qdp` command. Each subcommand is a module with a `run` function, imported only when it is chosen."""

import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from qdp_plugins.cli.parser import READING_OPTIONS, make_parser

__all__ = ["main"]

FAILED = 2  # as argparse exits; 1 is a mismatch in `qdp check`
_KEYWORD = re.compile(rf"(?<= )(?:({'|'.join(READING_OPTIONS)})=|(num_qubits)\b)")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit code."""
    arguments = make_parser().parse_args(argv)
    try:
        with _signals_unwind(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            return import_module(f"{__name__}.{arguments.command}").run(arguments)
    except KeyboardInterrupt as stop:
        print("qdp: interrupted", file=sys.stderr)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        _say(
            "error", f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        )
        return FAILED


def _say(kind: str, message: Any) -> None:
    """One line, with the library's keyword arguments spelled as flags."""
    text = _KEYWORD.sub(lambda found: f"--{found[0]}".replace("_", "-").replace("=", " "), str(message))
    print(f"qdp: {kind}: {printable(text) or type(message).__name__}", file=sys.stderr)


def printable(text: str) -> str:
    """A file's name or contents must not break a line or steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


@contextmanager
def _signals_unwind() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, so that unfinished output is removed. `nohup` is respected."""

    def interrupt(number: int, frame: Any) -> None:
        raise KeyboardInterrupt(number)

    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
