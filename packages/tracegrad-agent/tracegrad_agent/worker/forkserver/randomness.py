"""Giving each task random numbers of its own. Python itself reseeds the functions of `random` after a fork."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary


class Generators:
    def __init__(self) -> None:
        self._unseeded: WeakValueDictionary[int, random.Random] = WeakValueDictionary()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A generator that was given a seed starts the same in every process, and is left alone."""
        plain_seed = random.Random.seed

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            plain_seed(generator, a, version)
            if a is None:
                self._unseeded[id(generator)] = generator
            else:
                self._unseeded.pop(id(generator), None)

        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            random.Random.seed = plain_seed  # type: ignore[method-assign]

    def reseed(self) -> None:
        for generator in list(self._unseeded.values()):
            generator.seed()
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        # Its generator is native, and only its recent versions reseed it themselves.
        if reseed_uuids := getattr(sys.modules.get("uuid_utils"), "reseed_rng", None):
            reseed_uuids()
        if processes := sys.modules.get("multiprocessing.process"):
            processes.current_process().authkey = os.urandom(32)


def keeps_numpy_generator(module: ModuleType) -> bool:
    """Nothing says whether such a generator was given a seed, so it can be neither reseeded nor shared."""
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is None or module.__name__.startswith("numpy.random") or not hasattr(numpy_random, "Generator"):
        return False
    kinds = (numpy_random.Generator, numpy_random.RandomState, numpy_random.BitGenerator)
    return any(
        issubclass(type(value), kinds) and value is not numpy_random.mtrand._rand for value in vars(module).values()
    )
