"""The command line's grammar. It imports nothing heavy, so that --help answers at once."""

import argparse
import ast
from importlib import metadata
from typing import Any, NoReturn

from qdp_plugins.urls import without_credentials

FILES = "data files (CSV, Parquet, Arrow, Excel, ARFF, libsvm, HDF5, idx, .npy, .npz, .pt, .pb), folders or URLs"
EXIT_CODES = """exit codes:
  0         success
  1         qdp check found a mismatch
  2         bad usage or input, or too little memory or disk
  130, 143  stopped by Ctrl-C or SIGTERM"""


def _columns(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "true", "no", "false"):
        raise argparse.ArgumentTypeError(f"expected yes or no, got {text!r}")
    return text.lower() in ("yes", "true")


def _delimiter(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def _device(text: str) -> str:
    if text.partition(":")[0] not in ("cpu", "cuda"):
        raise argparse.ArgumentTypeError(f"expected cpu, cuda or cuda:N, got {text!r}")
    return text


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, as in reps=3, got {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


_LIST = {"type": _columns, "action": "extend", "metavar": "A,B"}  # a repeated flag adds to it
READING_OPTIONS: dict[str, dict[str, Any]] = {  # StateLoader's keyword arguments
    "columns": {**_LIST, "help": "feature columns: names, positions from 0, or START:STOP"},
    "exclude": {**_LIST, "help": "columns that are not features"},
    "label": {"metavar": "COLUMN", "help": "the label column, or a file of labels; they are written beside the output"},
    "format": {"metavar": "NAME", "help": "of a file with another extension, or the kind to read in a folder"},
    "nulls": {"choices": ("reject", "fill", "skip"), "help": "what to do with bad values (default: reject)"},
    "fill_value": {"type": float, "metavar": "X", "help": "what --nulls fill puts in (default: 0)"},
    "header": {"type": _yes_or_no, "metavar": "yes|no", "help": "whether a CSV file starts with column names"},
    "delimiter": {"type": _delimiter, "metavar": "CHAR", "help": "a CSV file's separator: one character, or 'tab'"},
    "decimal": {"metavar": "CHAR", "help": "a CSV file's decimal mark: '.' or ','"},
    "skip_lines": {"type": int, "metavar": "N", "help": "lines above a CSV file's table (default: 0)"},
    "text_encoding": {"metavar": "NAME", "help": "a CSV file's character set (default: UTF-8)"},
    "sheet": {"metavar": "NAME", "help": "the sheet to read in a workbook"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_credentials(message))  # it may quote a URL that stands in the wrong place


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="qdp",
        description="Turns data files into quantum states and kernel matrices.",
        epilog=EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"qdp-plugins {metadata.version('qdp-plugins')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog="\n  ".join(["examples:", *examples]) + f"\n\n{EXIT_CODES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    command("info", "say which backend will run, and why", "qdp info")
    command("encodings", "list the encodings, with their options", "qdp encodings")

    check = command(
        "check",
        "compare our states with PennyLane's and Qiskit's",
        "qdp check                      every encoding, on each backend that can run",
        "qdp check data.csv -e angle    a sample of your own rows",
    )
    check.add_argument("files", nargs="*", metavar="FILE", help=FILES)
    check.add_argument("--rows", type=_positive, metavar="N", help="rows of FILE to sample (default: 16)")
    _add_encoding(check, required=False)

    encode = command(
        "encode",
        "write the state of each row to a .npy file",
        "qdp encode data.parquet -e amplitude -o states.npy",
        "qdp encode iris.csv -e zz-feature-map -O reps=3 --label species",
    )
    encode.add_argument("files", nargs="+", metavar="FILE", help=FILES)
    _add_output(encode, "states")
    _add_encoding(encode)

    gram = command(
        "gram",
        "write the kernel matrix of the rows to a .npy file",
        "qdp gram train.csv -e zz-feature-map --label species -o train.npy",
        "qdp gram test.csv --against train.csv -e zz-feature-map --label species -o test.npy",
    )
    gram.add_argument("files", nargs="+", metavar="FILE", help=FILES)
    gram.add_argument(
        "--against", nargs="+", action="extend", metavar="FILE", help="the matrix's columns (default: FILE)"
    )
    gram.add_argument(
        "--kind", choices=("fidelity", "overlap", "projected"), default="fidelity", help="(default: fidelity)"
    )
    gram.add_argument("--gamma", type=float, metavar="X", help="the projected kernel's Gaussian coefficient")
    _add_output(gram, "gram")
    _add_encoding(gram)

    for subparser in (check, encode, gram):
        group = subparser.add_argument_group("reading")
        for name, settings in READING_OPTIONS.items():
            group.add_argument(f"--{name.replace('_', '-')}", **settings)
    return parser


def _add_output(parser: argparse.ArgumentParser, result: str) -> None:
    default = f"NAME.{result}.npy in the current folder"
    parser.add_argument("-o", "--output", metavar="OUT.npy", help=f"where to write (default: {default})")
    parser.add_argument("-f", "--force", action="store_true", help="replace the output if it exists")


def _add_encoding(parser: argparse.ArgumentParser, required: bool = True) -> None:
    group = parser.add_argument_group("encoding")
    group.add_argument("-e", "--encoding", required=required, metavar="NAME", help="a name that 'qdp encodings' lists")
    group.add_argument("-n", "--num-qubits", type=_positive, metavar="N", help="(default: the fewest that fit)")
    group.add_argument(
        "-O",
        "--option",
        type=_option,
        action="append",
        metavar="NAME=VALUE",
        help="an option of the encoding, such as reps=3 or entanglement=linear; may be repeated",
    )
    group.add_argument("--bit-order", choices=("little", "big"), help="(default: the encoding's own)")
    group.add_argument("--dtype", choices=("complex64", "complex128"), help="(default: follows the input)")
    group.add_argument("--device", type=_device, help="cpu, cuda or cuda:N (default: a GPU if there is one)")
