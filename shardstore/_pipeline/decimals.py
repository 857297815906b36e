"""The decimal context that handlers compute in."""

from __future__ import annotations

import decimal
from typing import Any


class HandlerContext(decimal.Context):
    """It notices when a handler changes it, so one serves many calls: making a context is slow."""

    is_changed = False

    def __init__(self) -> None:
        super().__init__(
            prec=100,
            rounding=decimal.ROUND_HALF_EVEN,
            Emin=-999_999,
            Emax=999_999,
            capitals=1,
            clamp=0,
            flags=[],
            traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        vars(self)["is_changed"] = True

    def renewed(self) -> tuple[HandlerContext, Any]:
        """Makes this context the current one, or a new one if it was changed. Returns it, and its traps."""
        context = HandlerContext() if self.is_changed or self.traps != FOR_HANDLERS.traps else self
        decimal.setcontext(context)
        return context, context.traps


FOR_HANDLERS = HandlerContext().copy()  # only ever copied
