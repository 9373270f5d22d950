"""Chooses the crash states to restart from, and tracks which others each restart covers."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

from failstop.crash_states.store import CrashState
from failstop.runner.resume.saves import find_saves, get_path_shape


class Coverage:
    def __init__(self, states: Sequence[CrashState]) -> None:
        self.representatives: dict[int, int] = {}  # for each covered state, the tested one that it is equivalent to
        self._states = states
        self._failed_indexes: set[int] = set()  # of tested states
        self._chosen_digests: set[str] = set()
        self._inferred_indexes: set[int] = set()
        self._saves = find_saves(states)
        self._candidates = self._order_candidates()[::-1]  # the next is the last

    def choose_state(self) -> int | None:
        """Return the index of a state that is neither covered nor being tested."""
        while self._candidates:
            if self._needs_restart(candidate := self._candidates[-1]):
                index = self._choose_within_save(candidate)
                self._chosen_digests.add(self._states[index].digest)
                return index
            self._candidates.pop()
            if not self._candidates:  # a later restart may have withdrawn the inference about an earlier candidate
                self._candidates = list(filter(self._needs_restart, range(len(self._states))))
        return None

    def add_restart(self, index: int, fingerprints: Sequence[Hashable] | None, has_failed: bool) -> None:
        """`fingerprints` has what the restart would have observed in each state, if that is known."""
        self.representatives[index] = index
        if has_failed:
            self._failed_indexes.add(index)
        for other in self._states:
            is_equivalent = fingerprints is not None and fingerprints[other.index] == fingerprints[index]
            if is_equivalent or other.digest == self._states[index].digest:
                self.representatives.setdefault(other.index, index)
        self._inferred_indexes = {other for save in set(self._saves.values()) for other in self._infer_failures(save)}

    def count_distinct(self, indexes: Iterable[int] | None = None) -> int:
        """A state that recurs counts once. The default is all states."""
        return len({self._states[index].digest for index in (range(len(self._states)) if indexes is None else indexes)})

    def count_covered(self, tested_index: int | None = None) -> int:
        pairs = self.representatives.items()
        return self.count_distinct(index for index, tested in pairs if tested_index in (None, tested))

    def count_inferred(self) -> int:
        return self.count_distinct([*self.representatives, *self._inferred_indexes]) - self.count_covered()

    def _needs_restart(self, index: int) -> bool:
        is_known = index in self.representatives or index in self._inferred_indexes
        return not (is_known or self._states[index].digest in self._chosen_digests)

    def _choose_within_save(self, candidate: int) -> int:
        """If a save fails from its start, go backwards from its end: the first failure then settles all the rest."""
        if not (save := self._saves.get(candidate)):
            return candidate
        if self._needs_restart(save[0]):
            return save[0]
        has_start_passed = save[0] in self.representatives and not self._has_failed(save[0])
        return candidate if has_start_passed else next(filter(self._needs_restart, reversed(save)))

    def _infer_failures(self, save: range) -> Iterator[int]:
        """Yield the untested states of `save` whose nearest covered neighbours have both failed."""
        for before, after in itertools.pairwise(index for index in save if index in self.representatives):
            if self._has_failed(before) and self._has_failed(after):
                yield from range(before + 1, after)

    def _has_failed(self, index: int) -> bool:
        return self.representatives[index] in self._failed_indexes

    def _order_candidates(self) -> list[int]:
        """Take one state of each shape in turn, so that a limit on restarts leaves out repetitions, and no shape."""
        by_shape: dict[Hashable, list[int]] = {}
        for state in self._states:
            by_shape.setdefault(self._get_shape(state), []).append(state.index)
        rounds = itertools.zip_longest(*(list(_spread_indexes(indexes)) for indexes in by_shape.values()))
        return [index for indexes in rounds for index in indexes if index is not None]

    def _get_shape(self, state: CrashState) -> Hashable:
        return tuple(each and (each.call, get_path_shape(each)) for each in (state.operation, state.next_operation))


def _spread_indexes(indexes: Sequence[int]) -> Iterator[int]:
    """Yield the middle index, then the middles of both halves, and so on."""
    parts = [indexes]
    for part in parts:
        if part:
            middle = len(part) // 2
            yield part[middle]
            parts += [part[:middle], part[middle + 1 :]]
