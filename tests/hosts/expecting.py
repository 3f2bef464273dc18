"""What a run should give, whichever host serves it."""

import json

from tests.shipping.shipped import succeed


def printed(host, text, *words):
    """The one value that the program prints."""
    return json.loads(succeed(host(text, "--format=json", *words)))


def failure(text, culprit, message):
    """The whole error for a request, which is written in `text` as `culprit`."""
    number, line = next(pair for pair in enumerate(text.split("\n"), 1) if culprit in pair[1])
    marks = " " * line.index(culprit) + "^" * len(culprit)
    return f"program.mg:{number}: error: {message}\n  {number} | {line}\n    | {marks}\n"
