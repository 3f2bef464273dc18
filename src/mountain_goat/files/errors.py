"""The one exception that callers see, and how other failures become it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class FileError(Exception):
    """A file cannot be read or written. The text is a whole message, with path and cause."""


class ContentError(Exception):
    """A cause alone, raised by code that does not know the path. `reporting` completes it."""


class LabelsError(ContentError):
    """An array holds strings, dates or objects, which often lie beside the numbers in a tree."""


@contextmanager
def reporting(action: str, path: str) -> Iterator[None]:
    """Turn a failure in the block into "cannot ACTION 'PATH': cause"."""
    opening = f"cannot {action} {path!r}"
    if "\0" in path:
        raise FileError(f"{opening}: a path cannot hold a NUL character")
    try:
        yield
    except MemoryError as error:
        raise FileError(f"{opening}: there is not enough memory") from error
    except (ContentError, OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise FileError(f"{opening}: {cause[:1].lower()}{visible(cause[1:])}") from error


@contextmanager
def parsing(subject: str) -> Iterator[None]:
    """Blame `subject` for whatever a library's parser raises in the block.

    No list of exception types would do: on damaged input NumPy and zipfile pass on those of the
    tokenizer, `ast`, `struct` and each decompressor.
    """
    try:
        yield
    except (ContentError, FileError, OSError, MemoryError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # Rust's
            raise
        detail = str(error).partition("\n")[0][:160] or type(error).__name__
        raise ContentError(f"{subject} is damaged or in another format ({detail})") from error


def visible(text: str) -> str:
    """With control characters escaped, since a terminal would obey them and XML forbids them."""
    controls = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(controls, lambda found: repr(found[0])[1:-1], text)


def tensor_text(name: str) -> str:
    return f"tensor {name!r}" if name else "the tensor"


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
