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
_OGG_PAGE_BYTES = 65307
_MP3_SLACK = 2 * 1152
"""In frames. Encoders disagree on whether the length counts the first and last MPEG blocks."""
_FRAMES_A_BYTE = 16
"""Little but silence packs tighter. A FLAC that claims to must show its end before room is made."""
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


def opened(stream: IO[bytes]) -> tuple[int, StoredTensor]:
    """The rate, and the samples by frame and channel."""
    with _decoder(stream) as file:
        if _is_truncated(file, stream):
            raise ContentError("the file is cut short")
        is_estimate = file.format in ("MP3", "OGG") or file.frames == _UNKNOWN_FRAMES
        frames = _count_frames(file, stream) if is_estimate else file.frames
        rate, shape = file.samplerate, (frames, file.channels)

    @contextmanager
    def open_data() -> Iterator[IO[bytes]]:
        with _decoder(stream) as file:
            yield io.BufferedReader(_Joined(_blocks(file)))

    return rate, StoredTensor(np.dtype(np.float64), shape, open_data)


def _is_truncated(file: Any, stream: IO[bytes]) -> bool:
    """Whether the file ends early. libsndfile would read what there is, with no error."""
    if file.format == "OGG":
        start = max(size_of(stream) - _OGG_PAGE_BYTES, 0)
        page = os.pread(stream.fileno(), _OGG_PAGE_BYTES, start).rpartition(b"OggS")[2]
        # After its name, a page has 22 bytes, a count of segments, their sizes, and then those.
        count = sum(page[22:23])
        return len(page) < 23 + count + sum(page[23 : 23 + count])
    if file.format == "FLAC" and _FRAMES_A_BYTE * size_of(stream) < file.frames < _UNKNOWN_FRAMES:
        try:
            file.seek(file.frames - 1)
        except extra("soundfile").LibsndfileError:
            return True
    log = file.extra_info
    sizes = re.findall(
        r"^ *(?:data|riff|SSND|BODY|Data Size) *: (\d+) \(should be (\d+)", log, re.M
    )
    sizes += (x[::-1] for x in re.findall(r"count (\d+) does not match .*'ds64' \D+(\d+)", log))
    is_short = any(int(found) < int(claimed) < _STREAMED for claimed, found in sizes)
    return is_short or "Seems to be a truncated file" in log


def _count_frames(file: Any, stream: IO[bytes]) -> int:
    """Decode the whole file, and refuse it if part of the sound is left out."""
    frames = sum(map(len, _blocks(file)))
    if size_of(stream) - os.lseek(stream.fileno(), 0, os.SEEK_CUR) > _TAG_BYTES:
        raise ContentError(
            f"only its first {frames / file.samplerate:.1f} seconds can be decoded, as when "
            "files are joined or the length is not recorded; convert it to .wav or .flac"
        )
    is_mp3 = file.format == "MP3"
    is_stated = _has_xing_header(stream.fileno()) if is_mp3 else file.frames != _UNKNOWN_FRAMES
    if is_stated and frames < file.frames - _MP3_SLACK * is_mp3:
        raise ContentError(
            f"the file is cut short or damaged: {frames / file.samplerate:.1f} of its "
            f"{file.frames / file.samplerate:.1f} seconds can be decoded"
        )
    return frames


def _has_xing_header(descriptor: int) -> bool:
    """Whether an MP3 records its length. Without this header, the decoder only guesses."""
    start, tag = 0, os.pread(descriptor, 10, 0)
    if tag.startswith(b"ID3"):  # Its size has seven bits in each byte.
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
    return bool(re.search(b"Xing|Info", os.pread(descriptor, 40, start)))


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
    """Offsets in a WAV's header that soundfile would misread, each with the bytes to put there."""

    def fields(layout: str, offset: int) -> tuple[Any, ...]:
        count = struct.calcsize(layout)
        return struct.unpack(layout, os.pread(descriptor, count, offset).ljust(count, b"\0"))

    riff, total, wave = fields("<4sI4s", 0)
    offset, name, width, padding = 12, b"?", 0, 0
    while (riff, wave) == (b"RIFF", b"WAVE") and name not in (b"data", bytes(4)):
        name, size = fields("<4sI", offset)
        if name == b"fmt ":
            kind, channels, block, bits, subkind = fields("<HH8xHH8xH", offset + 8)
            is_plain = (subkind if kind == _EXTENSIBLE else kind) in (_PCM, _FLOAT)
            if is_plain and 0 < channels * ((bits + 7) // 8) < block:
                if block % channels or block > 8 * channels:
                    raise _damaged("its block alignment does not fit its channels")
                width = block // channels
                padding = width - (bits + 7) // 8
                yield offset + 22, struct.pack("<H", 8 * width)
        if name == b"data" and size == 0 and total + 8 != length:
            yield from ((4, b"\xff" * 4), (offset + 4, b"\xff" * 4))
            size = length
        if name == b"data" and padding:
            _check_padding(descriptor, range(offset + 8, min(offset + 8 + size, length), width))
        offset += 8 + size + size % 2


def _check_padding(descriptor: int, samples: range) -> None:
    """WAV pads a sample's low byte with zeros. One that is right-justified would be too quiet."""
    for first in range(0, len(samples), BLOCK_BYTES):
        block = samples[first : first + BLOCK_BYTES]
        if os.pread(descriptor, len(block) * block.step, block.start)[:: block.step].strip(b"\0"):
            raise _damaged("its samples are not left-justified")


class _Repaired(io.FileIO):
    """Reads a file with the `repairs` applied, and leaves the file itself unchanged."""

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
    """A stream of the bytes of several arrays."""

    def __init__(self, blocks: Iterator[Array]) -> None:
        self.blocks, self.rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.blocks, np.empty(0)).tobytes())
        count = min(len(buffer), len(self.rest))
        buffer[:count], self.rest = self.rest[:count], self.rest[count:]
        return count
