"""Community detection in graph snapshots, and pair features from it (Rossetti et al., 2016)."""

lazy from streampred.communities.candidates import (
    CandidateConfig,
    Candidates,
    log_truncation_warning,
)
lazy from streampred.communities.cover import Cover
lazy from streampred.communities.detectors import Detector
lazy from streampred.communities.features import FEATURE_GROUPS, FEATURES
lazy from streampred.communities.groups import (
    DEFAULT_DETECTOR,
    GroupsOption,
    load_node_groups,
    make_detector,
    resolve_groups_path,
    warn_if_ungrouped,
)
lazy from streampred.communities.pair_table import PairTable
lazy from streampred.communities.proposals import (
    Proposal,
    Proposer,
    propose_all_pairs,
    propose_nearby_pairs,
)
lazy from streampred.communities.snapshot import Snapshot, get_last_quarter_start_us
lazy from streampred.communities.sums import (
    MEDIUM_TERM_ACTIVITY,
    MEDIUM_TERM_LINKS,
    NODE_SUMS,
    PAIR_SUMS,
    to_self_pairs,
)
lazy from streampred.communities.tracking import CommunityTracks, build_community_graph
