"""What may be shown of a URL."""

import re


def without_credentials(name: str) -> str:
    """A URL's scheme, host and port; any other name stays whole.

    Cameras and streaming services also put passwords and keys in the path and the query.
    """
    scheme, is_url, rest = name.partition("://")
    if not is_url:
        return name
    authority, tail = re.findall(r"([^/?#]*)(.*)", rest, re.DOTALL)[0]
    host = authority.rpartition("@")[2]
    # After a password with a slash in it, nothing says where the host begins.
    is_clear = "@" not in tail and re.fullmatch(r"([\w.-]*|\[[\da-fA-F:.]+\])(:\d+)?", host)
    return f"{scheme}://{host if is_clear else '...'}"
