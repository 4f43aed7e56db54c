"""`qdp encodings`: the catalogue, with each option's default."""

from argparse import Namespace

from qdp_plugins.encodings import CATALOGUE
from qdp_plugins.encodings.encoding import option_defaults


def run(arguments: Namespace) -> int:
    width = max(map(len, CATALOGUE))
    for name in CATALOGUE:
        options = " ".join(f"{option}={default}" for option, default in option_defaults(name).items())
        print(f"{name:<{width}}  {options}".rstrip())
    return 0
