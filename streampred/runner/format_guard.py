"""Protection of a source from a run that cannot decode any of its records."""

from streampred.data import RejectedRecord, SourceBatch
from streampred.errors import InputError

_SUSPECT_RECORD_COUNT = 10  # rejected records without a link; fewer may just be bad records


class FormatGuard:
    """Until the run's first link, rejected records suggest a wrong option rather than bad input.

    The source's position then stays where it was, so that a corrected run reads them again.
    """

    def __init__(self, source_name: str, is_new_source: bool) -> None:
        self._source_name = source_name
        self._threshold = 1 if is_new_source else _SUSPECT_RECORD_COUNT
        self._has_links, self._rejected_count = False, 0
        self._last_reject = RejectedRecord(0, 0, "", "")

    @property
    def is_suspect(self) -> bool:
        return not self._has_links and self._rejected_count >= self._threshold

    def check_batch(self, batch: SourceBatch) -> None:
        """Remove the position of `batch` if it must not be saved."""
        self._has_links = self._has_links or bool(batch.links)
        if batch.rejects and not self._has_links:
            self._rejected_count += len(batch.rejects)
            self._last_reject = batch.rejects[-1]
        if self.is_suspect:
            batch.position = None

    def raise_if_suspect(self, has_ended: bool, advice: str = "") -> None:
        """Before the source has ended, a few rejected records are not enough."""
        if self.is_suspect and (has_ended or self._rejected_count >= _SUSPECT_RECORD_COUNT):
            raise InputError(
                f"{self._source_name} gave {self._rejected_count:,} record(s) and no link, the last"
                f" rejected because {self._last_reject.reason}. Check --time, --source and"
                f" --target{advice}"
            )
