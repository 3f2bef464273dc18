"""The passes over a row, called sweeps: one for each round of reductions. The last one stores."""

from __future__ import annotations

from mountain_goat.codegen.bodies import Body, Values
from mountain_goat.codegen.builder import Index
from mountain_goat.codegen.memory import ONE
from mountain_goat.schedule.kernels import Reduction, Store


class Sweeps:
    def __init__(self, body: Body) -> None:
        self._body, kernel = body, body.kernel
        self._round = kernel.rounds
        along = list(filter(kernel.is_along_row, kernel.stores))
        self._element_stores = along
        self.row_stores = [store for store in kernel.stores if store not in along]
        self.count = max([*self._round, *(self._round[s.value] + 1 for s in along)], default=0)

    def reductions(self, sweep: int) -> dict[int, Reduction]:
        return {
            index: each
            for index, each in enumerate(self._body.kernel.body)
            if isinstance(each, Reduction) and self._round[index] == sweep + 1
        }

    def stores(self, sweep: int) -> list[Store]:
        return self._element_stores if sweep == self.count - 1 else []

    def wanted(self, sweep: int) -> list[int]:
        """What a sweep must compute at each element."""
        taken = [x for each in self.reductions(sweep).values() for x in each.arguments]
        return taken + [x for store in self.stores(sweep) for x in (store.value, *store.indices)]

    def per_row(self, sweep: int, scalars: Values, bases: list[Index]) -> None:
        """Add the values that are the same all along the row, and ready before this sweep."""
        varies = self._body.varies
        ready = [i for i, round in enumerate(self._round) if round == sweep and not varies[i]]
        self._body.evaluate(ready, scalars, bases)

    def store_per_row(self, scalars: Values, bases: list[Index]) -> None:
        for store in self.row_stores:
            self._body.store(store, scalars, bases, 0, ONE)
