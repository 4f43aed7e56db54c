"""What an adapter says about the function that it wants replayed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor


class Unrepeatable(Exception):
    """Why a function has to run anew in each call. The text goes on from "The circuit"."""


class Excuse(NamedTuple):
    """For a library that reads a value only to check it, or to skip work."""

    answer: np.ndarray  # what the library is told
    check: Callable[[Tensor], None] | None = None  # done in its place, in every call


class Watcher(Protocol):
    def add(self, *items: object) -> None:
        """Objects that are held where nothing else can take their place."""

    def watch_attributes(self, holder: object, *names: str) -> None:
        """The attributes, and what they hold."""


class Subject(ABC):
    @abstractmethod
    def __call__(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        """All but the last axis of the inputs are rows."""

    @abstractmethod
    def look_into(self, item: Any, watcher: Watcher) -> bool:
        """May tell the watcher all that matters of the subject or of an object that it reaches, and return True.

        Raises:
            Unrepeatable: if the object stands in the way.
        """

    def is_part_of(self, module: torch.nn.Module) -> bool:
        """If so, the subject may read the module's attributes, but does not call it."""
        return False

    def excuse(self) -> Excuse | None:
        """Asked whenever a tensor is turned into a NumPy array."""
        return None

    def hidden_obstacle(self) -> str | None:
        """Asked after a run, for what only the adapter can see."""
        return None
