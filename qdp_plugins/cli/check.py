"""`qdp check`: our states beside the frameworks' own, for the whole catalogue or for a sample of a file."""

from argparse import Namespace
from contextlib import closing

from qdp_plugins.api.crosscheck import Report, check_catalogue, crosscheck
from qdp_plugins.cli.source import encoding_options, open_loader, say_what_was_read


def run(arguments: Namespace) -> int:
    given = [name for name, value in vars(arguments).items() if value not in (None, []) and name != "command"]
    if not arguments.files and given:
        raise ValueError(f"--{given[0].replace('_', '-')} goes with a FILE. Name one, or run plain 'qdp check'.")
    report, places = _check_sample(arguments) if arguments.files else (check_catalogue(), [])
    print(report)
    for row in sorted({row for comparison in report.comparisons for row in comparison.bad_rows}) if places else ():
        print(f"Row {row} of the sample is {places[row]}.")
    return 0 if report.ok else 1


def _check_sample(arguments: Namespace) -> tuple[Report, list[str]]:
    if arguments.encoding is None:
        raise ValueError("Checking a file needs an encoding. Pass one, as in --encoding amplitude.")
    loader = open_loader(arguments.files, arguments, batch_size=arguments.rows or 16, shuffle=True, seed=0)
    say_what_was_read(loader, arguments)
    with closing(loader.next_epoch().blocks(loader.target().device)) as blocks:
        block = next(blocks)
    features, origins = block.features[: block.sizes[0]], block.origins[: block.sizes[0]].tolist()
    places = [loader.dataset.place(origin) for origin in origins]
    return crosscheck(features, arguments.encoding, **encoding_options(arguments)), places
