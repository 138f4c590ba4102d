"""The server's requests to the run, which alone holds the ranker."""

import asyncio
import pickle
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count
from typing import IO

from streampred.data import RecommendationRequest, Recommendations
from streampred.protocols.updates import RecommendationReply

_TIMEOUT_S = 10


class RunClient:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._request_ids = pipe, count()
        self._futures: dict[int, Future[Recommendations | str]] = {}

    async def recommend(self, request: RecommendationRequest) -> Recommendations | str:
        """Return the run's result, or the reason why there is none."""
        request_id = next(self._request_ids)
        self._futures[request_id] = future = Future[Recommendations | str]()
        try:
            pickle.dump((request_id, request), self._pipe)
            self._pipe.flush()
            return await asyncio.wait_for(asyncio.wrap_future(future), _TIMEOUT_S)
        except TimeoutError:
            return f"the run has not answered within {_TIMEOUT_S} s"
        finally:
            del self._futures[request_id]

    def receive_reply(self, reply: RecommendationReply) -> None:
        """Any thread may call this."""
        with suppress(KeyError, InvalidStateError):  # the request has timed out
            self._futures[reply.request_id].set_result(reply.result)
