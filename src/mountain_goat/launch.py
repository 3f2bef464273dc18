"""What an MPI launcher says of this process, which can be known without loading MPI."""

import os

_COUNTS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
_LOCAL_COUNTS = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"
_LOCAL_RANKS = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"


def count(on_this_host: bool = False) -> int:
    """Of the copies that were started together."""
    stated = map(os.environ.get, _LOCAL_COUNTS if on_this_host else _COUNTS)
    return next((int(text) for text in stated if text and text.isdecimal() and int(text)), 1)


def rank_on_this_host() -> int:
    return next(
        (int(text) for text in map(os.environ.get, _LOCAL_RANKS) if text and text.isdecimal()), 0
    )
