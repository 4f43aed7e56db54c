"""One line that says what to install when an optional dependency is missing."""

from importlib.util import find_spec


def is_installed(module: str) -> bool:
    """A mere folder of that name beside the user's script can be imported too, and does not count."""
    spec = find_spec(module)
    return spec is not None and spec.origin is not None


def require(module: str, extra: str) -> None:
    if not is_installed(module):
        raise ModuleNotFoundError(
            f'This needs {module}. Install it with: pip install "qdp-plugins[{extra}]"', name=module
        )
