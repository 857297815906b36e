"""What the parts of a run with workers share for as long as it lasts."""

import itertools
from typing import NamedTuple

from shardstore._actors.bundling import Bundler
from shardstore._actors.engine import Engine
from shardstore._pipeline.profile import SAMPLED_ONE_IN, Profile
from shardstore._pipeline.sources import Apply
from shardstore._pipeline.workers.crew import Crew
from shardstore._pipeline.workers.messages import StageSpec
from shardstore._pipeline.workers.obstacles import Obstacles

_stage_ids = itertools.count()


class Workplace(NamedTuple):
    engine: Engine
    crew: Crew
    obstacles: Obstacles
    profile: Profile
    apply: Apply
    bundler: Bundler | None

    def new_stage(
        self,
        modules: tuple[str, ...],
        exports: frozenset[str],
        copies: frozenset[str] = frozenset(),
        netted: frozenset[str] = frozenset(),
        memory_bytes: int = 0,
    ) -> StageSpec:
        timed_one_in = 1 if self.profile.is_exact else SAMPLED_ONE_IN
        return StageSpec(
            next(_stage_ids),
            modules,
            exports,
            copies,
            netted,
            self.engine.layout.shards,
            memory_bytes,
            timed_one_in,
        )
