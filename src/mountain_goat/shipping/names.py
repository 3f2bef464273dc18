"""A program's names as identifiers that mean nothing else in C or C++."""

import re
from collections.abc import Iterable

_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while
    xor xor_eq
    alloca assert complex errno imaginary linux noreturn offsetof stderr stdin stdout unix
    BUFSIZ EDOM EOF ERANGE I INFINITY NAN NULL
"""
"""Keywords, and those macros of the standard headers that a program might well use as names."""
_INTEGERS = r"INT((_LEAST|_FAST)?(8|16|32|64)|PTR|MAX)"
_SIGNED = f"({_INTEGERS}|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)"
_LIMITS = f"{_SIGNED}_MIN|({_SIGNED}|U{_INTEGERS}|SIZE)_(MAX|WIDTH)"
"""The macros of stdint.h, which a library's header itself includes."""
_RESERVED = re.compile(
    "|".join([*_WORDS.split(), _LIMITS, r"(size|wchar|(char|u?int)\d+)_t", r"(mg|MG)_\w+"])
)


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def shielded(text: str, names: Iterable[str]) -> str:
    """Wrap `text` so that no macro of the caller's can replace these names within it."""
    names = sorted({*names} - {"defined"})
    before = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in names)
    return before + text + "".join(f'#pragma pop_macro("{name}")\n' for name in names)


class Names:
    """One scope. A name that is reserved or taken gets an underscore at its end."""

    def __init__(self, taken: Iterable[str] = (), prefix: str = "") -> None:
        self._taken, self._prefix = set(taken), prefix

    def claim(self, wanted: str) -> str:
        name = identifier(wanted)
        if not self._prefix:
            name = "n" * bool(re.match(r"\d|_[A-Z_]|$", name)) + name
            name += "_" * bool(_RESERVED.fullmatch(name))
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return self._prefix + name
