"""One line that says what to install when an optional dependency is missing."""

from importlib.util import find_spec


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f'This needs {module}. Install it with: pip install "qdp-plugins[{extra}]"', name=module
        )
