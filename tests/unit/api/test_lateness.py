"""Out-of-order links and idle periods, through an engine or a processor."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred import Engine
from streampred.data.source_batch import SourceBatch
from streampred.event_time.limits import EventTimeLimits
from support.processors import create_factory, select_forecasts
from support.streams import draw_sorted_links, make_links, to_columns, to_plain

SECOND = 10**6
few_examples = settings(max_examples=60)


def create_processor(lateness, **options):
    """Return a processor that reads a live source with no limit on jumps."""
    processor = create_factory(window=10, **options).create_processor()
    processor.select_source("test", EventTimeLimits(lateness * SECOND))
    return processor


def process_batch(processor, links, **fields):
    processor.add_batch(SourceBatch({0: make_links(links)} if links else {}, **fields))
    return select_forecasts(processor.emit_outputs())


def process_to_end(processor, batches):
    forecasts = [*process_batch(processor, links) for links in batches]
    return forecasts + select_forecasts(processor.finish_stream())


def forecast_sorted(links, model, **options):
    return list(map(to_plain, Engine(10, model=model, **options).run(links)))


def links_at(*times):
    return [(t, 1, 2) for t in times]


@st.composite
def draw_delayed_links(draw, max_delay):
    links = draw(draw_sorted_links())
    delays = draw(st.lists(st.integers(0, max_delay), min_size=len(links), max_size=len(links)))
    return [
        link for _, link in sorted(zip(delays, links, strict=True), key=lambda x: x[0] + x[1][0])
    ]


@few_examples
@given(links=draw_delayed_links(7), step=st.sampled_from([2, 10]), lead=st.sampled_from([0, 30]))
def test_out_of_order_links_within_the_lateness_give_the_sorted_result(links, step, lead):
    engine = Engine(10, model="linear", step=step, lead=lead, lateness=7)
    forecasts = [forecast for link in links for forecast in engine.update(*link)] + engine.finish()
    assert list(map(to_plain, forecasts)) == forecast_sorted(links, "linear", step=step, lead=lead)
    assert engine.late_links == 0


def test_a_late_link_is_counted_and_feeds_later_forecasts_only():
    engine = Engine(10, model="persistence", observe=20, lateness=2)
    assert engine.update_many([1, 11, 9], ["a", "c", "a"], ["b", "d", "b"]) == []
    [first] = engine.update(12, "c", "d")
    assert engine.update(8, "e", "f") == []
    [second] = engine.update(22, "c", "d")
    assert (first["a", "b"], first["e", "f"], second["e", "f"], engine.late_links) == (1, 0, 0.5, 1)


def test_self_loops_are_counted_once(write_file):
    engine = Engine(10, lateness=5)
    engine.update(1000, "c", "d")
    assert engine.forecast().start == 995
    list(engine.run(write_file("t,u,v\n1010,a,b\n1020,c,c\n1030,a,b\n")))
    assert (engine.links, engine.self_loops) == (3, 1)


@few_examples
@given(
    links=draw_delayed_links(40),
    lateness=st.sampled_from([0, 3]),
    cuts=st.lists(st.integers(0, 60), max_size=5),
)
def test_lateness_is_independent_of_batch_sizes(links, lateness, cuts):
    links = [link for link in links if link[1] != link[2]] or links_at(0)
    processors = [create_processor(lateness, model="linear") for _ in range(2)]
    single = process_to_end(processors[0], [[link] for link in links])
    batches = [links[a:b] for a, b in pairwise([0, *sorted(cuts), len(links)])]
    assert process_to_end(processors[1], batches) == single
    assert processors[0].get_stats().late_link_count == processors[1].get_stats().late_link_count
    if not lateness:
        direct = Engine(10, model="linear")
        assert (
            list(map(to_plain, direct.update_many(*to_columns(links)) + direct.finish())) == single
        )
        assert direct.late_links == processors[0].get_stats().late_link_count


@pytest.mark.parametrize("options", [{}, {"lead": 25, "step": 5}, {"exclude": "2000..6000"}])
def test_a_long_idle_period_gives_the_forecasts_of_a_file(options):
    before, after = links_at(1, 2, 15), links_at(9007, 9008, 9021)
    processor = create_processor(lateness=1, **options)
    forecasts = process_batch(processor, before)
    for _ in range(120):
        forecasts += process_batch(processor, [], active_partitions=[], idle_us=74 * SECOND)
    file_engine = Engine(10, **options)
    assert forecasts + process_to_end(processor, [after]) == list(
        map(to_plain, file_engine.run(before + after))
    )
    assert processor.scheduler.scores.to_dict() == file_engine.scores.to_dict()
