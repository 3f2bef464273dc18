"""hf://OWNER/NAME/FILE: files on the Hugging Face hub.

Its cache is read here directly, since importing `huggingface_hub` takes longer than a cached run.
"""

import errno
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from .errors import ContentError, parsing

SCHEME = "hf://"
may_download = True
_ADDRESS = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)/((?!\.\./)(?!.*/\.\./).+)")


def _snapshot(model: str) -> Path:
    """The folder of the revision that was fetched. If none was, it does not exist."""
    setting = os.environ.get
    home = setting("HF_HOME", setting("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
    cache = setting("HF_HUB_CACHE", setting("HUGGINGFACE_HUB_CACHE", f"{home}/hub"))
    folder = Path(
        os.path.expandvars(os.path.expanduser(cache)), "models--" + model.replace("/", "--")
    )
    with suppress(OSError):
        return folder / "snapshots" / (folder / "refs/main").read_text().strip()
    return folder / "snapshots/main"


def cached(path: str) -> str:
    """Where the file is, or would be."""
    address = _ADDRESS.fullmatch(path)
    return f"{_snapshot(address[1])}/{address[2]}" if address else path


def fetch(path: str) -> None:
    """With its shards, if it is an index. FileNotFoundError means that the model lacks the file."""
    if not (address := _ADDRESS.fullmatch(path)):
        raise ContentError("a file on the hub is written hf://OWNER/NAME/FILE")
    model, name = address.groups()
    snapshot = _snapshot(model)
    absence = snapshot.parents[1] / ".no_exist" / snapshot.name / name
    if not (snapshot / name).exists() and not absence.exists():
        if not may_download and snapshot.exists():
            raise FileNotFoundError(errno.ENOENT, "it is not downloaded yet")
        if not may_download:
            raise ContentError("it is not downloaded yet; `mgc check` would fetch it")
        _download(model, name, snapshot.name)
    if not os.path.exists(cached(path)):
        with suppress(OSError):
            if snapshot.exists() and may_download:
                absence.parent.mkdir(parents=True, exist_ok=True)
                absence.touch()
        raise FileNotFoundError(errno.ENOENT, f"the model {model} has no such file")
    if name.endswith(".safetensors.index.json"):
        with parsing("the file"):
            shards = json.loads(Path(cached(path)).read_bytes())["weight_map"].values()
            names = sorted({shard for shard in shards if shard.endswith(".safetensors")})
        for shard in names:
            fetch(f"{os.path.dirname(path)}/{shard}")


def _download(model: str, name: str, revision: str) -> None:
    """Later files come from the revision of the first, so that they belong together."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise ContentError("fetching it needs `pip install mountain-goat[models]`") from None
    try:
        hf_hub_download(model, name, revision=revision)
    except Exception as error:  # Each version passes on those of another HTTP library.
        # A mirror answers with a bare status, which comes wrapped as a failure to connect.
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        status = getattr(response, "status_code", None)
        if status in (401, 403) or isinstance(error, errors.RepositoryNotFoundError):
            advice = "if it is private or gated, get access and run `hf auth login`"
            raise ContentError(f"the hub offers no model {model}; {advice}") from None
        if isinstance(error, errors.LocalEntryNotFoundError) and status is None:
            message = "it is not downloaded yet, and the hub cannot be reached"
            if revision != "main":  # Offline, a model in the cache has only the files there.
                raise FileNotFoundError(errno.ENOENT, message) from None
            raise ContentError(message) from None
        if status != 404:
            raise ContentError(f"the download failed: {' '.join(str(error).split())}") from None
