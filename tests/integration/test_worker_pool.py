"""Shards start although the coordinator or the network is slower than the pool's poll interval."""

import asyncio
import time
from contextlib import closing

import pytest
from distributed import Client
from distributed.client import FutureState

from streampred.cluster.dask import pool
from streampred.cluster.dask.connection import connect_cluster
from streampred.cluster.shard import Shard, ShardConfig
from streampred.processing.keyed_state import create_keyed_runtime
from streampred.runner.output_tables import OutputFormatter
from support.processors import create_factory

DELAY_S = 1.5 * pool._POLL_INTERVAL_S


@pytest.fixture(scope="module")
def client():
    with connect_cluster(1, None) as client:
        yield client


def assert_shard_starts(client):
    factory = create_factory(window=10, model="persistence")
    formatter = OutputFormatter(("forecasts",), None, 0.0, True, False, False, False)
    config = ShardConfig(factory, formatter, False, create_keyed_runtime(factory), {})
    with closing(pool.DaskWorkerPool(client).start_shard(config)) as handle:
        assert handle.submit_call(Shard.export_keys, []).result(60) == ([], None)


# Dask starts to fetch the actor in one of these iterations, currently that with the index 3.
@pytest.mark.parametrize("iteration_index", range(6))
def test_the_event_loop_stalls_just_after_the_actor_is_ready(client, monkeypatch, iteration_index):
    def stall_loop(remaining_count):
        if remaining_count:
            asyncio.get_running_loop().call_soon(stall_loop, remaining_count - 1)
        else:
            time.sleep(DELAY_S)

    def finish_and_stall(state, *arguments):
        finish(state, *arguments)
        stall_loop(iteration_index)

    finish = FutureState.finish
    monkeypatch.setattr(FutureState, "finish", finish_and_stall)
    assert_shard_starts(client)


def test_fetching_the_actor_takes_longer_than_a_poll(client, monkeypatch):
    async def gather_slowly(*arguments):
        response = await gather_remote(*arguments)
        await asyncio.sleep(DELAY_S)
        return response

    gather_remote = Client._gather_remote
    monkeypatch.setattr(Client, "_gather_remote", gather_slowly)
    assert_shard_starts(client)
