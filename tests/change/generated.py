"""Random pipelines as source files, random edits to them, and what each edit must make a rebuild redo."""

from dataclasses import dataclass, replace

from support.mock_chain import Emitted, address, word

TOPIC = word(0xE0)
CONTRACTS = [address(number) for number in (0xA1, 0xA2, 0xA3)]
EDITS = ["constant", "helper", "new store", "removed store", "window", "filter", "policy", "comment"]

_HEADER = """
import helpers
import spy
from shardstore import Pipeline, Window, evm

pipeline = Pipeline(source=evm.Source([evm.Filter({contracts}, [{topic!r}])], first_block=1))
"""
_MODULE = """
{constant}
{window}

@pipeline.{decorator}
def {name}(clock, {inputs}):
    spy.note({name!r})  # {comment}
    pairs = [(ordinal, helpers.helper_{helper}(value) + {name}_K) for ordinal, value in {pairs}]
"""
_WRITES = """\
    for ordinal, value in pairs:
        out.{verb}(ordinal, f"k:{{value % 4}}", value % 1000)
        if value % 7 == 0:
            out.delete(ordinal, f"k:{{value % 3}}")
"""
_WINDOW_WRITES = """\
        out.{verb}(ordinal, {name}_W.key(clock, value % 2), value % 1000)

pipeline.entity("{name}_period", "P:{{period:int}}:{{parity}}", columns={{"value": "{name}"}})
"""
SPY = """
import queue

calls = queue.SimpleQueue()
note = calls.put
"""


@dataclass(frozen=True)
class Module:
    """Without a policy it is a map."""

    name: str
    needs: tuple
    constant: int
    helper: int
    policy: str | None
    seconds: int | None = None
    keeps_history: bool = False


@dataclass(frozen=True)
class Project:
    modules: tuple = ()
    helpers: tuple = (2, 3, 5)
    contracts: tuple = tuple(CONTRACTS[:2])
    comment: int = 0

    @property
    def stores(self):
        return [one for one in self.modules if one.policy]

    def files(self):
        helpers = "".join(
            f"def helper_{at}(value):\n    return value * {k}\n" for at, k in enumerate(self.helpers)
        )
        text = _HEADER.format(contracts=list(self.contracts), topic=TOPIC)
        return {"indexer": text + "".join(map(self._text, self.modules)), "helpers": helpers, "spy": SPY}

    def _text(self, module):
        stores = {one.name for one in self.stores}
        # A closing window makes deltas in whichever block comes next, so only the other keys are read.
        pairs = [
            f"[(one.ordinal, one.new_value or 0) for one in {name}.deltas.first_segment('k')]"
            if name in stores
            else name
            for name in module.needs
        ] or ["[(log.ordinal, int.from_bytes(log.data)) for log in events]"]
        options = f", windows=[{module.name}_W], keep_closed=True" * bool(module.seconds)
        options += ", keep_history=True" * module.keeps_history
        text = _MODULE.format(
            constant=f"{module.name}_K = {module.constant}",
            window=f"{module.name}_W = Window('P', {module.seconds})" * bool(module.seconds),
            decorator=f"store({module.policy!r}, 'int64'{options})" if module.policy else "map",
            name=module.name,
            inputs=", ".join([*(module.needs or ["events"]), *["out"] * bool(module.policy)]),
            comment=self.comment,
            helper=module.helper,
            pairs=" + ".join(pairs),
        )
        if not module.policy:
            return text + "    return pairs\n"
        return text + (_WRITES + _WINDOW_WRITES * bool(module.seconds)).format(
            verb=module.policy, name=module.name
        )

    def upstream(self, names):
        found = set(names)
        for module in reversed(self.modules):
            found.update(module.needs if module.name in found else ())
        return found

    def to_rebuild(self, before):
        """By this model of the project, and not by its code."""
        old = {one.name: (one, before.helpers[one.helper]) for one in before.modules}
        changed = {one.name for one in self.modules if old.get(one.name) != (one, self.helpers[one.helper])}
        return [
            one.name
            for one in self.stores
            if self.contracts != before.contracts or changed & self.upstream([one.name])
        ]

    def with_module(self, chance, is_store):
        names = [one.name for one in self.modules]
        module = Module(
            f"m{chance.getrandbits(24):06x}",
            tuple(chance.sample(names, min(len(names), chance.choice([0, 0, 1, 1, 2])))),
            chance.randrange(100),
            chance.randrange(len(self.helpers)),
            chance.choice(["set", "add", "max"]) if is_store else None,
            chance.choice([None, 60, 150]) if is_store else None,
            is_store and chance.random() < 0.3,
        )
        return replace(self, modules=(*self.modules, module))

    def _with(self, module, **fields):
        return replace(
            self, modules=tuple(replace(one, **fields) if one is module else one for one in self.modules)
        )

    def edited(self, chance, edit):
        module, store = chance.choice(self.modules), chance.choice(self.stores)
        unneeded = [one for one in self.stores if not any(one.name in other.needs for other in self.modules)]
        match edit:
            case "constant":
                return self._with(module, constant=module.constant + 1)
            case "helper":
                return replace(
                    self, helpers=tuple(k + (at == module.helper) for at, k in enumerate(self.helpers))
                )
            case "removed store" if unneeded and len(self.stores) > 1:
                gone = chance.choice(unneeded)
                return replace(self, modules=tuple(one for one in self.modules if one is not gone))
            case "window":
                return self._with(
                    store, seconds=chance.choice([one for one in (None, 60, 150) if one != store.seconds])
                )
            case "filter":
                return replace(self, contracts=tuple(CONTRACTS[: 5 - len(self.contracts)]))
            case "policy":
                return self._with(store, policy="min" if store.policy != "min" else "add")
            case "comment":
                return replace(self, comment=self.comment + 1)
        return self.with_module(chance, True)


def random_project(chance):
    project = Project()
    for is_store in [*(chance.random() < 0.6 for _ in range(chance.randint(2, 5))), True]:
        project = project.with_module(chance, is_store)
    return project


def random_blocks(chance, count):
    """Many have no logs."""
    return [
        [
            Emitted(chance.choice(CONTRACTS), (TOPIC,), chance.randrange(500))
            for _ in range(chance.choice([0, 0, 1, 3]))
        ]
        for _ in range(count)
    ]
