"""URLs as they may be shown: with no user, password or query, any of which can hold a credential."""

import re

# A password may hold slashes. After a bare host or a port, an @ is part of the path or the query.
_CREDENTIALS = re.compile(r"(?<=://)([^/]*:(?!\d+/).*|[^/]*)@")
_QUERY = re.compile(r"(://[^?]*)\?.*")


def is_url(source: object) -> bool:
    return "://" in str(source)


def without_credentials(text: str) -> str:
    """Of a URL, or of a message that may quote one. It may take out more than it must."""
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))
