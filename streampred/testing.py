"""The contract that every model must pass, as checks for any test framework."""

import copy
import pickle
import random
import tempfile
import traceback
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streampred.api.engine import Engine
from streampred.checkpoint.codec import encode_frame
from streampred.data import Forecast, encode_ids
from streampred.errors import InputError
from streampred.models.base import Model
from streampred.models.registry import make_model
from streampred.models.user.importing import create_default_instance
from streampred.models.user.saved_objects import export_attributes
from streampred.times import SECOND_US, parse_instant_us

type Link = tuple[Any, Any, Any]

_NAMES = ("amelia", "bartek", "chidera", "dmitri", "esther", "farida", "gustavo", "hiroshi")
_INTEGER_IDS = tuple(range(7_310_011, 7_310_011 + len(_NAMES)))  # which no count can equal
_SCENARIOS: tuple[tuple[Sequence[Any], dict[str, Any]], ...] = (
    (_NAMES, {"window": "1h"}),
    (_INTEGER_IDS, {"window": "1h", "directed": True}),
    (_NAMES, {"window": "1h", "step": "30m", "observe": "2h", "lead": "10m", "directed": True}),
    (_INTEGER_IDS, {"window": "1h", "horizon": "2h"}),
)


def check_model(
    model: Model | type[Model] | str,
    *,
    links: Iterable[Link] | None = None,
    tolerance: float = 1e-9,
    **options: Any,
) -> None:
    """Raise an `AssertionError` that names the first rule that `model` breaks, and its hook.

    The model runs on small streams: directed and undirected, with string and with integer ids, and
    under several schedules.

    Args:
        model: An instance, a class whose constructor needs no arguments, or a model's name.
        links: Sorted `(t, u, v)` to use instead, for a model that depends on its data.
        tolerance: The relative difference up to which two predicted values are equal.
        options: Settings of `Engine` that replace those of the checks, such as `directed=True`.
    """
    if isinstance(model, type) and issubclass(model, Model):
        model = create_default_instance(model, model.__name__)
    model, own_links = make_model(model), None if links is None else list(links)
    if own_links is not None and len(own_links) < 8:
        raise InputError(f"links must have at least 8 elements, not {len(own_links)}")
    for node_ids, settings in _SCENARIOS:
        if "window" in options:  # which the other durations may not suit
            settings = {"directed": settings.get("directed", False)}
        stream = own_links or _simulate_links(node_ids)
        contract = ModelContract(model, stream, settings | options, tolerance)
        for rule in RULES:
            contract.check_rule(rule)


class _Window(NamedTuple):
    issued_us: int
    start_us: int
    values: dict[tuple[Any, Any], list[float]]


class _ViolationError(Exception):
    pass


class ModelContract:
    """The rules for one model, on one sorted stream and with one set of `Engine` options."""

    def __init__(
        self, model: Model | str, links: Sequence[Link], options: dict[str, Any], tolerance: float
    ) -> None:
        self._model, self._links = make_model(model), list(links)
        self._options, self._tolerance = options, tolerance
        self._middle_index = len(links) // 2
        self._expected: list[_Window] | None = None

    def check_rule(self, rule: str) -> None:
        """Raise an `AssertionError` if the model breaks `rule`, which is a key of `RULES`."""
        check, hooks = RULES[rule]
        try:
            check(self)
        except Exception as error:
            is_violation = isinstance(error, _ViolationError)
            cause = str(error) if is_violation else f"{type(error).__name__}: {error}"
            raise AssertionError(
                f"{type(self._model).__name__} breaks the rule {rule!r}, in"
                f" {_find_hook(error) or hooks}: {cause} (with {self._options})"
            ) from (None if is_violation else error)

    def _check_values(self) -> None:
        self._create_engine().forecast()
        self._get_expected()

    def _check_determinism(self) -> None:
        self._compare_run(self._run_batches([self._links]), "on a second run")

    def _check_predict_is_pure(self) -> None:
        engine, forecasts = self._create_engine(), []
        batches = self._split_links(range(0, len(self._links), 1 + len(self._links) // 20))
        for batch in batches:
            forecasts += _send_links(engine, batch)
            first, state = _to_windows([engine.forecast()]), _encode_state(engine.model)
            self._compare_windows(first, _to_windows([engine.forecast()]), "on a second call")
            if state != _encode_state(engine.model):
                raise _ViolationError("a call of Engine.forecast modified the model's state")
        actual = _to_windows(forecasts + engine.finish())
        self._compare_windows(self._run_batches(batches), actual, "after Engine.forecast")

    def _check_no_look_ahead(self) -> None:
        now = self._links[self._middle_index][0]
        past = [link for link in self._links if link[0] < now]
        future = self._links[len(past) :]
        u, v = (f"future-{index}" if isinstance(future[0][1], str) else -index for index in (8, 9))
        now_us = self._parse_time_us(now)
        first, second = (
            [*takewhile(lambda item: item.issued_us <= now_us, self._run_batches([past + links]))]
            for links in (future, [(t, u, v) for t, _, _ in future])
        )
        self._compare_windows(first, second, "when only later links change")

    def _check_batch_independence(self) -> None:
        link_count = len(self._links)
        random_indices = sorted(random.Random(link_count).choices(range(link_count), k=6))
        for indices in (range(link_count), random_indices):
            self._compare_run(self._run_batches(self._split_links(indices)), "in smaller batches")

    def _check_direction(self) -> None:
        if not self._options.get("directed"):
            links = [(t, v, u) if i % 2 else (t, u, v) for i, (t, u, v) in enumerate(self._links)]
            self._compare_run(self._run_batches([links]), "when undirected links are reversed")

    def _check_checkpoints(self) -> None:
        def reload_engine(engine: Engine) -> Engine:
            with tempfile.TemporaryDirectory() as directory:
                engine.save(directory)
                return Engine.load(directory, model=self._model)

        self._check_copies(reload_engine, "after save and load")

    def _check_pickling(self) -> None:
        try:
            pickle.dumps(type(self._model))
        except pickle.PicklingError, AttributeError:  # a local class, which pickle cannot import
            self._check_copies(copy.deepcopy, "after copy.deepcopy")
        else:
            self._check_copies(lambda engine: pickle.loads(pickle.dumps(engine)), "after pickling")

    def _check_copies(self, copy_engine: Callable[[Engine], Engine], condition: str) -> None:
        engine, forecasts = self._create_engine(), []
        for batch in self._split_links([1, self._middle_index, len(self._links) - 3]):
            forecasts += _send_links(engine, batch)
            engine = copy_engine(engine)
        self._compare_run(_to_windows(forecasts + engine.finish()), condition)

    def _check_erasure(self) -> None:
        engine, (node, past, future) = self._create_engine(), self._split_at_last_link()
        _send_links(engine, past)
        engine.forget(node)
        _check_absence(node, engine, [engine.forecast()], "after Engine.forget")
        _check_absence(node, engine, _send_links(engine, future), "after Engine.forget")

    def _check_retention(self) -> None:
        schedule, (node, past, future) = self._create_engine().schedule, self._split_at_last_link()
        retain_us = 2 * max(schedule.window_us, schedule.observe_us, schedule.step_us)
        engine = self._create_engine(retain=f"{retain_us}us")
        _send_links(engine, past + future)
        engine.advance((self._parse_time_us(self._links[-1][0]) + 2 * retain_us) / SECOND_US)
        _check_absence(node, engine, [engine.forecast()], "after the retention time")

    def _split_at_last_link(self) -> tuple[Any, list[Link], list[Link]]:
        """Return a node, the links up to the middle, and the later links without that node."""
        past, future = self._split_links([self._middle_index])
        node = past[-1][1]
        return node, past, [link for link in future if node not in link[1:]]

    def _split_links(self, indices: Iterable[int]) -> list[list[Link]]:
        return [self._links[start:stop] for start, stop in pairwise([0, *indices, None])]

    def _create_engine(self, **changes: Any) -> Engine:
        return Engine(model=self._model, **self._options | changes)

    def _parse_time_us(self, time: Any) -> int:
        return parse_instant_us(time, self._create_engine().schedule.zone)

    def _run_batches(self, batches: list[list[Link]]) -> list[_Window]:
        engine = self._create_engine()
        forecasts = [*_send_links(engine, batch) for batch in batches]
        return _to_windows(forecasts + engine.finish())

    def _get_expected(self) -> list[_Window]:
        if self._expected is None:
            self._expected = self._run_batches([self._links])
        return self._expected

    def _compare_run(self, actual: list[_Window], condition: str) -> None:
        self._compare_windows(self._get_expected(), actual, condition)

    def _compare_windows(
        self, expected: list[_Window], actual: list[_Window], condition: str
    ) -> None:
        if [window[:2] for window in expected] != [window[:2] for window in actual]:
            raise _ViolationError(f"other windows are forecast {condition}")
        for (_, start_us, old), (_, _, new) in zip(expected, actual, strict=True):
            for pair in () if old == new else old | new:
                if not self._are_close(old.get(pair, []), new.get(pair, [])):
                    raise _ViolationError(
                        f"the forecast for {pair} from {start_us / SECOND_US:.0f} s is"
                        f" {old.get(pair, 'absent')}, but {new.get(pair, 'absent')} {condition}"
                    )

    def _are_close(self, old: list[float], new: list[float]) -> bool:
        return len(old) == len(new) and np.allclose(old, new, self._tolerance, atol=0)


# The check of each rule and the hooks that it concerns. A rule assumes those before it.
RULES: frozendict[str, tuple[Callable[[ModelContract], None], str]] = frozendict(
    {
        "valid values": (ModelContract._check_values, "predict"),
        "determinism": (ModelContract._check_determinism, "start or predict"),
        "predict does not mutate": (ModelContract._check_predict_is_pure, "predict"),
        "no look-ahead": (ModelContract._check_no_look_ahead, "observe or predict"),
        "batch independence": (ModelContract._check_batch_independence, "observe"),
        "undirected pairs": (ModelContract._check_direction, "observe"),
        "checkpoint round trip": (
            ModelContract._check_checkpoints,
            "state or restore, or a use of the order of a set",
        ),
        "pickling": (ModelContract._check_pickling, "start"),
        "erasure": (ModelContract._check_erasure, "forget"),
        "retention": (ModelContract._check_retention, "forget"),
    }
)


def _simulate_links(node_ids: Sequence[Any]) -> list[Link]:
    """Return about 15 hours of links, with repeated pairs, equal times and empty windows."""
    rng, time, links = random.Random(0), 1_700_000_000, []
    for index in range(120):
        time += 3 * 3600 if index == 90 else rng.choice([0, 0, 1, 60, 400, 800, 1200])
        u, v = rng.sample(node_ids[: 4 + index // 12], 2)
        links.append((time, u, v))
    return links


def _send_links(engine: Engine, links: list[Link]) -> list[Forecast]:
    return engine.update_many(*zip(*links, strict=True)) if links else []


def _to_windows(forecasts: Iterable[Forecast]) -> list[_Window]:
    windows = []
    for forecast in forecasts:
        prediction = forecast.prediction
        pairs = zip(*map(forecast.names.decode_list, prediction.pairs.keys()), strict=True)
        values = np.column_stack(list(prediction.get_columns().values())).tolist()
        windows.append(
            _Window(forecast.issued_us, forecast.start_us, dict(zip(pairs, values, strict=True)))
        )
    return windows


def _encode_state(model: Model) -> bytes | None:
    try:
        return encode_frame(export_attributes(model.state(), ()))
    except InputError:  # which the rule of checkpoints reports
        return None


def _check_absence(node: Any, engine: Engine, forecasts: list[Forecast], condition: str) -> None:
    [key], text = encode_ids([node])[0], str(node)
    if any(key in forecast.prediction.pairs.nodes for forecast in forecasts):
        raise _ViolationError(f"the node {node!r} is in a forecast {condition}")
    # A short id or a small key could occur in a file by chance.
    patterns = [text.encode()] if len(text) > 5 else []
    patterns += [key.tobytes(), b"%d" % key] if abs(int(key)) > 10**6 else []
    with tempfile.TemporaryDirectory() as directory:
        engine.save(directory)
        contents = b"".join(path.read_bytes() for path in Path(directory).iterdir())
    if any(pattern in contents for pattern in patterns):
        raise _ViolationError(f"the node {node!r} is in a checkpoint {condition}")


def _find_hook(error: Exception) -> str | None:
    """Return the name of the model's hook in which `error` was raised."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        name = frame.f_code.co_name
        if isinstance(frame.f_locals.get("self"), Model) and hasattr(Model, name):
            return name
    return None
