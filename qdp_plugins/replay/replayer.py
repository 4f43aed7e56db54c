"""Keeps a function's transcripts, and decides in each call whether one of them still holds."""

import random
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from types import ModuleType
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from qdp_plugins.replay.recorder import Abandoned, Recorder
from qdp_plugins.replay.shortcuts import shortened
from qdp_plugins.replay.subject import Subject
from qdp_plugins.replay.surroundings import Surroundings
from qdp_plugins.replay.transcript import Transcript
from qdp_plugins.torch_modes import in_checkpoint, in_graph, in_transform, untraced

SCENES_KEPT = 4  # enough for a few switches, such as `training`
TRANSCRIPTS_KEPT = 64  # in each scene: one for each batch size, dtype and mode
PATIENCE = 8  # calls in a row that need recording, after which it is tried ever less often

SCENES: WeakValueDictionary[str, "Scene"] = WeakValueDictionary()  # by their tickets
_numbers = count()


class Replayer:
    """Calls the subject, or plays what that did before."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.obstacle: str | None = None  # why the last call ran the function, if the next one will have to as well
        self.misses = 0
        self._scenes: list[Scene] = []  # the latest first
        self.present = Present(self)

    def __call__(self, *tensors: Tensor) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            from qdp_plugins.replay.compiled import call_compiled  # it loads the compiler

            return call_compiled(self, tensors)
        found = self._known_scene()
        if found is None and self.skips_recording():
            return self.subject(*tensors)
        scene, others = found or self.scene()
        return scene.call(*tensors, *others)

    def scene(self) -> tuple["Scene", list[Tensor]]:
        """The one that holds now, and the tensors in its surroundings."""
        if found := self._known_scene():
            return found
        scene = Scene(self)
        self._scenes = [scene, *self._scenes[: SCENES_KEPT - 1]]
        return scene, scene.surroundings.tensors() or []

    def _known_scene(self) -> tuple["Scene", list[Tensor]] | None:
        for scene in self._scenes:
            if (others := scene.surroundings.tensors()) is not None:
                if scene is not self._scenes[0]:
                    self._scenes = [scene, *(other for other in self._scenes if other is not scene)]
                return scene, others
        return None

    def skips_recording(self) -> bool:
        """Recording takes as long as several plain calls, which a function that keeps changing would never repay."""
        if self.misses < PATIENCE or self.misses.bit_count() == 1 or in_graph() or in_transform() or in_checkpoint():
            return False
        self.misses += 1
        self.obstacle = "meets other surroundings or shapes in every call"
        return True


class Scene:
    """The function while its surroundings stay as they are."""

    def __init__(self, replayer: Replayer) -> None:
        self.replayer, self.surroundings = replayer, Surroundings(replayer.subject)
        self.ticket = f"scene {next(_numbers)}"  # a graph can hold a text, but no object
        SCENES[self.ticket] = self
        self._known: dict[Hashable, Transcript | str] = {}  # a transcript, or the obstacle to one

    def call(self, *tensors: Tensor) -> Tensor:
        """Takes the function's arguments, and then the tensors in its surroundings."""
        replayer = self.replayer
        if in_graph():
            return self._in_graph(tensors)
        key = _key(tensors)
        known = self.surroundings.obstacle or self._known.get(key)
        if known is None and in_checkpoint():  # a run that is being recorded saves other tensors than its replay
            with saved_tensors_hooks(Tensor.detach, Tensor.detach), torch.random.fork_rng(_gpus(tensors)):
                known = self.rehearse(tensors)
        if isinstance(known, Transcript):
            replayer.misses, replayer.obstacle = 0, None
            return known.play(tensors)
        if known or replayer.skips_recording():
            replayer.obstacle = known or replayer.obstacle
            return replayer.subject(*tensors[: len(tensors) - self.surroundings.num_tensors])
        replayer.misses += 1
        recorder, result = self._record(tensors)
        self._keep(key, recorder)
        replayer.obstacle = recorder.obstacle
        assert result is not None
        return result

    def rehearse(self, like: Sequence[Tensor]) -> Transcript | str:
        """Records the function on made-up values."""
        key = _key(like)
        if self.surroundings.obstacle is None and key not in self._known:
            made_up = {
                id(tensor): torch.ones_like(tensor, requires_grad=tensor.requires_grad).clone() for tensor in like
            }
            self._keep(key, self._record([made_up[id(tensor)] for tensor in like], rehearses=True)[0])
        return self.surroundings.obstacle or self._known[key]

    def _in_graph(self, tensors: Sequence[Tensor]) -> Tensor:
        """Nothing is kept of these tensors, and what a graph would freeze is refused."""
        is_static = all(isinstance(size, int) for tensor in tensors for size in tensor.shape)
        if is_static and isinstance(known := self._known.get(_key(tensors)), Transcript):
            with untraced():
                constants = {name: constant.tolist() for name, constant in known.constants.items()}
            fresh = {
                name: torch.tensor(entries, dtype=name.dtype, device=name.device) for name, entries in constants.items()
            }
            return replace(known, constants=fresh).play(tensors)
        obstacle, result = self.surroundings.obstacle, None
        if obstacle is None:
            recorder, result = self._record(tensors, stops=True)
            obstacle = recorder.obstacle
        if obstacle or result is None:
            raise RuntimeError(
                f"The circuit {obstacle}, so a traced or exported graph would freeze what it did this once. "
                "Rewrite that part in tensor operations such as torch.where, or call the model itself."
            )
        return result

    def _record(
        self, tensors: Sequence[Tensor], rehearses: bool = False, stops: bool = False
    ) -> tuple[Recorder, Tensor | None]:
        others, result = self.surroundings.tensors() or [], None
        arity = len(tensors) - self.surroundings.num_tensors
        stand_ins = {id(own): given for own, given in zip(others, tensors[arity:]) if own is not given}
        recorder = Recorder(self.replayer.subject, tensors, stand_ins, rehearses, stops or rehearses)
        draws = _draws()
        with suppress(Abandoned):
            result = recorder.run(tensors[:arity])
        after = self.surroundings.tensors()
        if _draws() != draws:
            recorder.obstacle = recorder.obstacle or "draws random numbers outside torch"
        elif after is None or list(map(id, after)) != list(map(id, others)):
            recorder.obstacle = recorder.obstacle or "changes something outside itself"
        return recorder, result

    def _keep(self, key: Hashable, recorder: Recorder) -> None:
        if len(self._known) >= TRANSCRIPTS_KEPT:
            self._known = {}
        with untraced():
            self._known[key] = recorder.obstacle or _finished(recorder)


def _finished(recorder: Recorder) -> Transcript:
    """With plain copies of its constants, which include all that was computed from constants alone."""
    transcript, names = recorder.transcript, list(recorder.transcript.constants)
    if not transcript.changes_in_place:
        is_fixed = [bool(line.results) and not line.results[0].varies for line in transcript.lines]
        names += [name for line, fixed in zip(transcript.lines, is_fixed) if fixed for name in line.results]
        transcript.lines = [line for line, fixed in zip(transcript.lines, is_fixed) if not fixed]
    found = recorder.seen | transcript.constants
    transcript.constants = {name: torch.func.debug_unwrap(found[name]).detach().clone() for name in names}
    return transcript if transcript.changes_in_place else shortened(transcript)


def _key(tensors: Sequence[Tensor]) -> Hashable:
    """All that the function can learn without reading a value."""
    device = "cpu" if tensors[0].is_cpu else "cuda"
    return (
        *[(tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad) for tensor in tensors],
        *map({}.setdefault, map(id, tensors), count()),  # type: ignore[arg-type]
        torch.is_grad_enabled(),
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        torch.get_default_dtype(),
        in_transform(),
    )


def _gpus(tensors: Sequence[Tensor]) -> list[torch.device]:
    return list({tensor.device for tensor in tensors if tensor.is_cuda})


def _draws() -> object:
    """Changes whenever a library draws from a global generator."""
    _, words, position, *_ = np.random.get_state()
    return words.tobytes(), position, random.getstate()  # type: ignore[attr-defined]


class Present(ModuleType):
    """The scene that holds now, for torch.compile to guard on.

    This is a module because the compiler asks a module for its attributes again in each call. In any other object it
    would trace the property, and guard on the thousands of things that the property reads.
    """

    def __init__(self, replayer: Replayer) -> None:
        super().__init__("present")
        self._replayer = replayer

    @property
    def ticket(self) -> str:
        return self._replayer.scene()[0].ticket

    @property
    def tensors(self) -> list[Tensor]:
        return self._replayer.scene()[1]
