"""The paper's baselines, which use the structural features of a whole snapshot."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import replace
from functools import partial

from streampred.communities import Cover, Proposal, propose_nearby_pairs
from streampred.evaluation.community_study.validation import SnapshotInput, TemporalValidation
from streampred.evaluation.scoring.classification import ClassificationScores
from streampred.models.community.features import CommunityFeatureExtractor

SF_HOPS = 3


@contextmanager
def start_baselines(
    validation: TemporalValidation, inputs: Sequence[SnapshotInput], directed: bool
) -> Iterator[Callable[[], dict[str, ClassificationScores]]]:
    """Build the baselines' datasets on another thread, and yield a function that scores them.

    The candidates of SF are all pairs within `SF_HOPS`; those of FSF are the study's own. The
    classifier runs on the caller's thread, because it need not be thread-safe.
    """
    config = validation.candidate_config._replace(is_structural_only=True)
    validation = replace(validation, candidate_config=config)
    extractor = CommunityFeatureExtractor("structural", directed)
    fsf_inputs = [
        SnapshotInput(
            Cover.create_single_community(entry.cover.snapshot),
            partial(_propose_study_pairs, entry),
            entry.gap,
        )
        for entry in inputs
    ]
    sf_inputs = [
        entry._replace(proposer=partial(propose_nearby_pairs, hops=SF_HOPS)) for entry in fsf_inputs
    ]
    with ThreadPoolExecutor(1, "streampred-baselines") as pool:
        futures = {
            name: pool.submit(validation.build_dataset, entries, extractor)
            for name, entries in {"SF": sf_inputs, "FSF": fsf_inputs}.items()
        }
        try:
            yield lambda: {
                name: validation.train_and_test(dataset).scores
                for name, future in futures.items()
                if (dataset := future.result())
            }
        finally:
            validation.is_cancelled = True


def _propose_study_pairs(study_input: SnapshotInput, _: Cover, max_pairs: int) -> Proposal:
    return study_input.proposer(study_input.cover, max_pairs)
