"""The decimal context that handlers compute in."""

import decimal
from typing import Any

FOR_HANDLERS = decimal.Context(
    prec=100,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999_999,
    Emax=999_999,
    capitals=1,
    clamp=0,
    flags=[],
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)
_SETTINGS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps")


class SharedContext(decimal.Context):
    """Making a context is slow, so one serves call after call, until a handler changes it."""

    def __init__(self) -> None:
        super().__init__(flags=[], **{name: getattr(FOR_HANDLERS, name) for name in _SETTINGS})
        vars(self)["changes"] = []

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        vars(self)["changes"].append(name)

    def __reduce__(self) -> Any:
        return self.copy().__reduce__()


def entered(context: SharedContext) -> tuple[SharedContext, Any, Any, Any]:
    """Makes this context the current one, or a new one if it was changed.

    Returns that, and for quick checks its list of changes, its traps and its `clear_flags`.
    """
    if vars(context)["changes"] or context.traps != FOR_HANDLERS.traps:
        context = SharedContext()
    decimal.setcontext(context)
    return context, vars(context)["changes"], context.traps, context.clear_flags
