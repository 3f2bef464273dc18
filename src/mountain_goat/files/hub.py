"""hf://OWNER/NAME/FILE: files on the Hugging Face hub.

Its cache is read here directly, since importing `huggingface_hub` takes longer than a cached run.
A file counts as absent only if the hub has said so. An unreachable hub is an error, never cached.
"""

import errno
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from .errors import ContentError, parsing
from .split_names import later_parts

SCHEME = "hf://"
may_download = True
_ADDRESS = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space)s/)?+(?P<repository>(?:\w[\w.-]*/)?\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<name>[^/].*)"
)


@dataclass(frozen=True)
class _File:
    kind: str
    repository: str
    revision: str
    name: str

    @property
    def folder(self) -> Path:
        setting = os.environ.get
        home = setting("HF_HOME", setting("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
        cache = setting("HF_HUB_CACHE", setting("HUGGINGFACE_HUB_CACHE", f"{home}/hub"))
        own = f"{self.kind}s--{self.repository.replace('/', '--')}"
        return Path(os.path.expandvars(os.path.expanduser(cache)), own)

    @property
    def commit(self) -> str:
        """The commit that the cache has for the revision, so that all files come from one."""
        with suppress(OSError, ValueError):
            return (self.folder / "refs" / self.revision).read_text().strip()
        return self.revision

    @property
    def snapshot(self) -> Path:
        return self.folder / "snapshots" / self.commit

    @property
    def absence(self) -> Path:
        return self.folder / ".no_exist" / self.commit / self.name

    def is_cached(self) -> bool:
        return (self.snapshot / self.name).exists()

    def is_known_absent(self) -> bool:
        """Whether the cache has a listing that lacks the file, or a `.no_exist` marker for it."""
        with suppress(OSError, ValueError, KeyError):
            listing = json.loads((self.folder / "trees" / f"{self.commit}.json").read_bytes())
            return self.name not in listing["files"]
        return self.absence.exists()


def _parsed(path: str) -> _File | None:
    if not (address := _ADDRESS.fullmatch(path)):
        return None
    revision, name = unquote(address["revision"] or "main"), address["name"]
    if revision.startswith("/") or ".." in f"{revision}/{name}".split("/"):
        return None
    return _File(address["kind"] or "model", address["repository"], revision, name)


def cached(path: str) -> str:
    """Where the file is, or would be."""
    return f"{file.snapshot}/{file.name}" if (file := _parsed(path)) else path


def fetch(path: str) -> None:
    """Download a file, with any shards. FileNotFoundError means that the model lacks it."""
    if not (file := _parsed(path)):
        raise ContentError("a file on the hub is written hf://OWNER/NAME/FILE")
    if not file.is_cached() and not file.is_known_absent():
        _download(file)
    if not file.is_cached():
        raise FileNotFoundError(errno.ENOENT, f"the {file.kind} {file.repository} has no such file")
    others = later_parts(path)
    if file.name.endswith(".safetensors.index.json"):
        with parsing("the file"):
            shards = json.loads(Path(cached(path)).read_bytes())["weight_map"].values()
            names = sorted({shard for shard in shards if shard.endswith(".safetensors")})
        others = [f"{os.path.dirname(path)}/{name}" for name in names]
    for other in others:
        try:
            fetch(other)
        except FileNotFoundError:
            raise ContentError(f"its shard {os.path.basename(other)} is not on the hub") from None


def _download(file: _File) -> None:
    """Put the file in the cache, or record that the hub has none. Any other outcome raises."""
    if not may_download:
        raise ContentError("it is not downloaded yet; `mgc check` would fetch it")
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise ContentError("fetching it needs `pip install 'mountain-goat[models]'`") from None
    try:
        hf_hub_download(file.repository, file.name, repo_type=file.kind, revision=file.commit)
    except Exception as error:  # The types depend on the version's HTTP library.
        # A mirror answers with a bare status, which comes wrapped as a failure to connect.
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        status, whole = getattr(response, "status_code", None), f"{file.kind} {file.repository}"
        if isinstance(error, errors.RevisionNotFoundError):
            raise ContentError(f"the {whole} has no revision {file.commit}") from None
        if status in (401, 403) or isinstance(error, errors.RepositoryNotFoundError):
            advice = "if it is private or gated, get access and run `hf auth login`"
            raise ContentError(f"the hub offers no {whole}; {advice}") from None
        if isinstance(error, errors.LocalEntryNotFoundError) and status != 404:
            message = "it is not downloaded yet, and the hub cannot be reached"
            message += f" (status {status})" if status else ""
            if file.snapshot.exists():
                message += f"; if all that you need is in {file.snapshot}, name that folder"
            raise ContentError(message) from None
        if status != 404:
            raise ContentError(f"the download failed: {' '.join(str(error).split())}") from None
        with suppress(OSError):
            if file.snapshot.exists():
                file.absence.parent.mkdir(parents=True, exist_ok=True)
                file.absence.touch()
