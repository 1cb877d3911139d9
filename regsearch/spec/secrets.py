"""Keeping passwords out of logs, errors and records."""

import re

# People paste passwords with a raw @ or / in them, so this runs to the address's last @.
URL_PASSWORD = re.compile(r"(://[^\s:/]*:)((?:(?!://)\S)*)(?=@)")
QUERY_PASSWORD = re.compile(r"([?&;](?:\w*password|passwd|pwd)=)([^\s&;'\"]+)", re.IGNORECASE)


def redact(text: str) -> str:
    """The text, with *** for the password of each URL in it."""
    return QUERY_PASSWORD.sub(r"\1***", URL_PASSWORD.sub(r"\1***", text))
