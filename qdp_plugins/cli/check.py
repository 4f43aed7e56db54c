"""`qdp check`: our states beside the frameworks' own."""

from argparse import Namespace

from qdp_plugins.api.crosscheck import check_catalogue


def run(arguments: Namespace) -> int:
    report = check_catalogue()
    print(report)
    return 0 if report.ok else 1
