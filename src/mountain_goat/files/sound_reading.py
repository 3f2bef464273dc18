"""A recording's samples, decoded by soundfile a block at a time."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from mountain_goat.diagnostics import extra

from .errors import ContentError
from .regular import size_of
from .stored import BLOCK_BYTES, Array, StoredTensor

_STREAMED = 0x7FFF0000
"""A writer that cannot go back to the header leaves a size at least this large there, or 0."""
_UNKNOWN_FRAMES = 2**63 - 1
_TAG_BYTES = 1 << 13
"""How much may follow the sound in a compressed file."""
_WHOLE, _REAL, _EXTENSIBLE = 1, 3, 0xFFFE


def opened(stream: IO[bytes]) -> tuple[int, StoredTensor]:
    """The rate, and the samples by frame and channel."""
    with _decoder(stream) as file:
        claimed = re.search(r"^data : (\d+) \(should be", file.extra_info, re.MULTILINE)
        if claimed and int(claimed[1]) < _STREAMED:
            raise ContentError("the file is cut short")
        is_estimate = file.format in ("MP3", "OGG") or file.frames == _UNKNOWN_FRAMES
        frames = _counted(file, stream) if is_estimate else file.frames
        rate, shape = file.samplerate, (frames, file.channels)

    @contextmanager
    def open_data() -> Iterator[IO[bytes]]:
        with _decoder(stream) as file:
            yield io.BufferedReader(_Joined(_blocks(file)))

    return rate, StoredTensor(np.dtype(np.float64), shape, open_data)


def _counted(file: Any, stream: IO[bytes]) -> int:
    frames = sum(map(len, _blocks(file)))
    if size_of(stream) - os.lseek(stream.fileno(), 0, os.SEEK_CUR) > _TAG_BYTES:
        raise ContentError(
            f"only its first {frames / file.samplerate:.1f} seconds can be decoded, as when "
            "files are joined or the length is not recorded; convert it to .wav or .flac"
        )
    return frames


def _blocks(file: Any) -> Iterator[Array]:
    while len(block := file.read(BLOCK_BYTES // 8 // file.channels)):
        yield block


@contextmanager
def _decoder(stream: IO[bytes]) -> Iterator[Any]:
    library, descriptor = extra("soundfile"), stream.fileno()
    repairs = dict(_wav_repairs(descriptor, size_of(stream)))
    os.lseek(descriptor, 0, os.SEEK_SET)
    source = _Repaired(descriptor, repairs) if repairs else descriptor
    try:
        with library.SoundFile(source, closefd=False) as file:
            # Otherwise it seeks after every block, which makes an MP3's decoder lose its state.
            file.seekable = lambda: False
            yield file
    except library.LibsndfileError as error:
        raise _damaged(error.error_string.rstrip(".").lower()) from None


def _damaged(cause: str) -> ContentError:
    return ContentError(f"the file is damaged or in another format ({cause})")


def _wav_repairs(descriptor: int, length: int) -> Iterator[tuple[int, bytes]]:
    """The places in a WAV's header that soundfile would misread, and what to show it there."""

    def fields(layout: str, offset: int) -> tuple[Any, ...]:
        count = struct.calcsize(layout)
        return struct.unpack(layout, os.pread(descriptor, count, offset).ljust(count, b"\0"))

    riff, total, wave = fields("<4sI4s", 0)
    offset, name = 12, b"?"
    while (riff, wave) == (b"RIFF", b"WAVE") and name not in (b"data", bytes(4)):
        name, size = fields("<4sI", offset)
        if name == b"fmt ":
            kind, channels, block, bits, subkind = fields("<HH8xHH8xH", offset + 8)
            is_plain = (subkind if kind == _EXTENSIBLE else kind) in (_WHOLE, _REAL)
            if is_plain and 0 < channels * ((bits + 7) // 8) < block:
                if block % channels or block > 8 * channels:
                    raise _damaged("its block alignment does not fit its channels")
                # A sample fills the high bits of its share of the block.
                yield offset + 22, struct.pack("<H", 8 * block // channels)
        if name == b"data" and size == 0 and total + 8 != length:
            yield from ((4, b"\xff" * 4), (offset + 4, b"\xff" * 4))
        offset += 8 + size + size % 2


class _Repaired(io.FileIO):
    """A file, with other bytes at some offsets."""

    def __init__(self, descriptor: int, repairs: dict[int, bytes]) -> None:
        super().__init__(descriptor, closefd=False)
        self.changes = [x for offset, new in repairs.items() for x in enumerate(new, offset)]

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        for offset, byte in self.changes:
            if start <= offset < start + count:
                memoryview(buffer)[offset - start] = byte
        return count


class _Joined(io.RawIOBase):
    """The bytes of one array after another."""

    def __init__(self, blocks: Iterator[Array]) -> None:
        self.blocks, self.rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.blocks, np.empty(0)).tobytes())
        count = min(len(buffer), len(self.rest))
        buffer[:count], self.rest = self.rest[:count], self.rest[count:]
        return count
