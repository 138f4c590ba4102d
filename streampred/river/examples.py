"""The links and labels in River's examples."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np

from streampred.errors import InputError, log

type Example = dict[Hashable, Any]


class LinkFields:
    """Reads a link from the estimator's `x`, by the keys `t`, `u` and `v`."""

    t: Hashable
    u: Hashable
    v: Hashable
    _has_warned = False

    def _get_nodes(self, x: Example) -> tuple[Any, Any] | None:
        """Return None if a node is missing, because River lets any feature disappear."""
        try:
            u, v = x.get(self.u), x.get(self.v)
        except AttributeError:
            raise InputError(f"x must be a dict, not of type {type(x).__name__}") from None
        if u is not None and v is not None:
            return u, v
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s ignores examples without both nodes: x needs values for u=%r and v=%r,"
                " and its keys are %s",
                *(type(self).__name__, self.u, self.v, list(x)),
            )
        return None


def parse_label(y: Any) -> bool:
    """Return whether the label `y` says that the link happened."""
    if y is True or y is False:
        return y
    if isinstance(y, int | float | Real | np.bool_) and y == y:
        return float(y) > 0
    raise InputError(f"y must be a bool, or a number that is positive for a link, not {y!r}")
