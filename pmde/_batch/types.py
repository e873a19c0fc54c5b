"""Names for what the functions here take."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from os import PathLike
from typing import Protocol


class Client(Protocol):
    """A Dask client."""

    def get_executor(self, *, pure: bool) -> Executor:
        """The client as an executor."""


type Workers = Executor | Client | None
type Location = str | PathLike[str]
#: What JSON can hold.
type Json = Mapping[str, Json] | Sequence[Json] | str | float | None
