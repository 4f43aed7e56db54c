"""A progress bar that shows only in a terminal, only on long runs, and only if tqdm is installed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qdp_plugins.extras import is_installed

DELAY = 2.0  # seconds before a bar appears


@contextmanager
def progress(total: int | None, label: str, unit: str = "rows", show: bool = True) -> Iterator[Callable[[int], object]]:
    """Yields a function that takes the number of units just finished. The bar is gone when the block ends."""
    if not (show and hasattr(sys.stderr, "isatty") and sys.stderr.isatty() and is_installed("tqdm")):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label, unit=f" {unit}", unit_scale=True, delay=DELAY, leave=False) as bar:
        yield bar.update
