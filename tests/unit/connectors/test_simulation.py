import numpy as np

from support.streams import simulate_school

DAY_SECONDS = 86400


def test_the_seed_determines_the_links():
    assert simulate_school(seed=1) == simulate_school(seed=1) != simulate_school(seed=2)


def test_the_school_has_the_statistics_of_a_contact_trace():
    links = simulate_school(nodes=100, days=14, turnover=0.02)
    t, u, v = np.array(links).T
    assert (np.diff(t) >= 0).all()
    assert (u != v).all()
    assert set(t // DAY_SECONDS) == {0, 1, 2, 3, 4, 7, 8, 9, 10, 11}
    assert 8 <= (t % DAY_SECONDS).min() / 3600 <= (t % DAY_SECONDS).max() / 3600 < 18
    counts_by_bucket = np.bincount(t % DAY_SECONDS // 1200)
    assert counts_by_bucket[30] > 2 * counts_by_bucket[28], (
        "a break has more links than a class period"
    )
    has_initial_nodes = (u < 100) & (v < 100)
    assert 0.5 < (u // 10 == v // 10)[has_initial_nodes].mean() < 0.95
    assert has_initial_nodes[t < DAY_SECONDS].all()
    assert not has_initial_nodes[t > 11 * DAY_SECONDS].all()
    link_set = set(links)
    assert np.mean([(t + 20, u, v) in link_set for t, u, v in links]) > 0.4, "links occur in bursts"
