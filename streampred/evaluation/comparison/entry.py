"""One entry of a comparison: a model, or the predictions of another tool."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from streampred.evaluation.comparison.bootstrap import Estimate
from streampred.evaluation.comparison.segments import SegmentRecorder
from streampred.evaluation.scoring.result import ModelScores


class Coverage(NamedTuple):
    """How the windows and the ids of outside predictions differ from those of the trace."""

    missing_windows: int = 0  # scored windows that have links, but no rows
    unscored_windows: int = 0  # windows that have rows, but that no entry is scored on
    unknown_ids: int = 0  # ids that are in no link


@dataclass(repr=False)
class Entry(ModelScores):
    """An entry's scores. Each field of `to_dict` is also an attribute, such as `f_score_lower`.

    `estimates` has the value and the bounds of each score, and `differences` those of the score
    minus that of the comparison's first entry.
    """

    estimates: dict[str, Estimate]
    differences: dict[str, Estimate]
    coverage: Coverage | None  # None for a model
    recorder: SegmentRecorder

    def __getattr__(self, name: str) -> Any:
        if "estimates" in vars(self) and name in (fields := self.to_dict()):
            return fields[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        f_score, difference = self.estimates["f_score"], self.differences["f_score"]
        return f"<Entry {self.model}: F {f_score}, difference {difference}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the scores as JSON-compatible values."""
        fields: dict[str, Any] = {"model": self.model}
        for score, estimate in self.estimates.items():
            difference_name = "difference" if score == "f_score" else f"{score}_difference"
            for name, values in ((score, estimate), (difference_name, self.differences[score])):
                fields |= zip((name, f"{name}_lower", f"{name}_upper"), values, strict=True)
        for name in ("precision", "recall", "predicted", "appeared", "windows"):
            fields[name] = getattr(self, name)
        return fields | (self.coverage or Coverage())._asdict()
