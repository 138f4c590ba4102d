"""The second paper's protocol: predict the last snapshot's links within or between communities."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import replace
from datetime import tzinfo
from typing import Any

import numpy as np
import polars as pl

from streampred import extras
from streampred.api.traces import OnProgress, OnRejects, collect_options, open_trace
from streampred.communities import (
    CandidateConfig,
    CommunityTracks,
    Cover,
    Detector,
    GroupsOption,
    build_community_graph,
    log_truncation_warning,
    make_detector,
    propose_all_pairs,
)
from streampred.config import STUDY_COMMUNITIES_OPTIONS, RunConfig
from streampred.data import decode_community_ids, decode_pair_ids
from streampred.errors import InputError, log
from streampred.evaluation.community_study.baselines import start_baselines
from streampred.evaluation.community_study.result import Study
from streampred.evaluation.community_study.snapshots import read_snapshots
from streampred.evaluation.community_study.validation import SnapshotInput, TemporalValidation
from streampred.evaluation.scoring.classification import (
    compute_permutation_importance,
)
from streampred.event_time import Schedule
from streampred.metrics import MAX_CANDIDATES
from streampred.models.community.classifiers import check_classifier
from streampred.models.community.features import CommunityFeatureExtractor
from streampred.reports.document import format_call
from streampred.reports.series import format_json_time
from streampred.times import Duration, Instant, format_display_period
lazy from streampred.models.community.blend import BlendedClassifier

_REPORTED_OPTIONS = ("forecaster", "features", "balanced", "between", "seed")
# These default to None in the schema, but have explicit defaults here, so None is invalid.
_STUDY_OPTIONS = STUDY_COMMUNITIES_OPTIONS | {
    name: replace(STUDY_COMMUNITIES_OPTIONS[name], required=True)
    for name in ("forecaster", "features", "expire")
}


def study_communities(
    source: Any,
    /,
    window: Duration | None = None,
    *,
    snapshots: int | None = None,
    last: int | None = None,
    detector: str | Detector | None = None,
    groups: GroupsOption | None = None,
    forecaster: str = "ma",
    features: str = "all",
    classifier: Any = None,
    expire: int = 16,
    balanced: bool = False,
    between: bool = False,
    baselines: bool = True,
    seed: int = 0,
    directed: bool = False,
    origin: Instant | None = None,
    timezone: str | tzinfo | None = None,
    max_candidates: int = MAX_CANDIDATES,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> Study:
    """Split `source` by `window` or into equal `snapshots`, and test a classifier on the last.

    docs/communities.md describes the parameters. The `options` describe the input format.
    """
    opened, config = open_trace(arguments := locals(), _STUDY_OPTIONS)
    extras.require_library("sklearn", "communities", "the study of communities")
    periods, detector = _get_periods(config), make_detector(detector, groups)
    extractor = CommunityFeatureExtractor(features, directed and not between, between)
    if not extractor.names:
        raise InputError("between=True has no community features: choose another set of features")
    check_classifier(classifier := BlendedClassifier() if classifier is None else classifier)
    validation = TemporalValidation(
        CandidateConfig.from_options(forecaster, expire, max_candidates), classifier, balanced, seed
    )
    timed_snapshots, names, style = read_snapshots(
        opened, periods, last, directed, config.runtime.max_windows
    )
    if len(timed_snapshots) < 3:
        raise InputError(
            f"{opened.name} has links in {len(timed_snapshots)} snapshot(s), but the study needs 3,"
            " for features, training labels and test labels: use shorter snapshots"
        )
    # Of the last snapshot, only `between` uses the communities.
    covers = [
        detector.compute_cover(timed.snapshot, seed)
        if between or timed is not timed_snapshots[-1]
        else Cover.create_single_community(timed.snapshot)
        for timed in timed_snapshots
    ]
    indices = [timed.period_index for timed in timed_snapshots]
    gaps = (np.diff(indices, prepend=indices[0] - 1) - 1).tolist()
    inputs = (
        _create_community_graph_inputs(covers, named=detector.names is not None)
        if between
        else [
            SnapshotInput(cover, propose_all_pairs, gap)
            for cover, gap in zip(covers, gaps, strict=True)
        ]
    )
    with (
        start_baselines(validation, inputs, directed)
        if baselines and not between
        else nullcontext(dict)
    ) as score_baselines:
        if (dataset := validation.build_dataset(inputs, extractor)) is None:
            raise _create_training_error(between)
        test_set, result = dataset.test_set, validation.train_and_test(dataset)
        baseline_scores = score_baselines()
    if test_set.over_budget_count:
        log_truncation_warning()
    if result.scores.auc is None:
        log.warning("all or none of the candidates linked in the last snapshot, so there is no AUC")
    node_keys = test_set.pairs.keys()
    u, v = (
        (decode_community_ids(column, detector.names) for column in node_keys)
        if between
        else decode_pair_ids(names, *node_keys, directed)
    )
    return Study(
        **vars(result.scores),
        settings={"detector": detector.name}
        | {name: arguments[name] for name in _REPORTED_OPTIONS},
        snapshots={
            "snapshots": indices[-1] - indices[0] + 1,
            "training_snapshots": dataset.training_snapshot_count,
            "snapshots_over_budget": test_set.over_budget_count,
            "test_start": format_json_time(style, timed_snapshots[-1].start_us),
            "test_end": format_json_time(style, timed_snapshots[-1].end_us),
            "communities": len(covers[-2].sizes),
        },
        importance=compute_permutation_importance(
            result.classifier,
            dataset.features,
            test_set.labels,
            np.random.default_rng(seed % 2**64),
        ),
        baselines=baseline_scores,
        pairs=pl.DataFrame(
            {"u": u, "v": v, "probability": result.probabilities, "linked": test_set.labels}
        ),
        test_period=format_display_period(
            style, timed_snapshots[-1].start_us, timed_snapshots[-1].end_us
        ),
        source=opened.name,
        call=format_call("study_communities", source, collect_options(arguments)),
    )


def _create_training_error(between: bool) -> InputError:
    kind = "communities whose cores had a link" if between else "pairs that shared a community"
    return InputError(
        f"cannot train the classifier: before the last snapshot, the candidates ({kind}) were too"
        " few, or all linked, or none did. Use other snapshots or other communities"
    )


def _get_periods(config: RunConfig) -> Schedule | int:
    """Return the schedule of the snapshots, or the number of equal snapshots."""
    stream, snapshot_count = config.stream, config.communities.snapshots
    if (stream.window is None) == (snapshot_count is None):
        raise InputError("specify either a window, such as --window 1d, or --snapshots N")
    if snapshot_count is None:
        return Schedule(stream.window, origin=stream.origin, timezone=stream.timezone)
    if stream.origin is not None:
        raise InputError("origin requires window: equal snapshots start at the first link")
    return snapshot_count


def _create_community_graph_inputs(covers: Sequence[Cover], named: bool) -> list[SnapshotInput]:
    """Return each cover's graph of communities. If `named`, community ids are already stable."""
    tracks, inputs = CommunityTracks(), []
    for cover in covers:
        tracks, ids = tracks.add_cover(cover, named)
        inputs.append(
            SnapshotInput(
                Cover.create_single_community(build_community_graph(cover, ids)),
                propose_all_pairs,
                gap=0,
                eligible_nodes=ids,
            )
        )
    return inputs
