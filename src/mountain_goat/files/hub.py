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
    is_absent = (snapshot.parents[1] / ".no_exist" / snapshot.name / name).exists()
    if not (snapshot / name).exists() and (is_absent or not _download(model, name, snapshot.name)):
        raise FileNotFoundError(errno.ENOENT, f"the model {model} has no such file")
    if name.endswith(".safetensors.index.json"):
        with parsing("the file"):
            shards = json.loads(Path(cached(path)).read_bytes())["weight_map"].values()
            names = sorted({shard for shard in shards if shard.endswith(".safetensors")})
        for shard in names:
            fetch(f"{os.path.dirname(path)}/{shard}")


def _download(model: str, name: str, revision: str) -> bool:
    """Later files come from the revision of the first, so that they belong together."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise ContentError("fetching it needs `pip install mountain-goat[models]`") from None
    try:
        hf_hub_download(model, name, revision=revision)
    except errors.LocalEntryNotFoundError:
        raise ContentError("it is not downloaded yet, and the hub cannot be reached") from None
    except errors.EntryNotFoundError:
        return False
    except errors.RepositoryNotFoundError:
        advice = "if it is private or gated, get access and run `hf auth login`"
        raise ContentError(f"the hub offers no model {model}; {advice}") from None
    except Exception as error:  # Each version passes on those of another HTTP library.
        raise ContentError(f"the download failed: {' '.join(str(error).split())}") from None
    return True
