"""What an MPI launcher says of this process, which can be known without loading MPI."""

import os

_COUNTS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_LOCAL_COUNTS = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"
_LOCAL_RANKS = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"


def _stated(names: tuple[str, ...], by_slurm: str = "") -> int | None:
    """PMIx itself puts no counts in the environment, but Slurm does beside it."""
    texts = map(os.environ.get, (*names, by_slurm) if "PMIX_RANK" in os.environ else names)
    return next((int(text) for text in texts if text and text.isdecimal()), None)


def count(on_this_host: bool = False) -> int:
    """Of the copies that were started together."""
    return (_stated(_LOCAL_COUNTS) if on_this_host else _total()) or 1


def _total() -> int | None:
    return _stated(_COUNTS, "SLURM_STEP_NUM_TASKS")


def is_uncounted() -> bool:
    return "PMIX_RANK" in os.environ and not _total()


def rank_on_this_host() -> int:
    return _stated(_LOCAL_RANKS, "SLURM_LOCALID") or 0
