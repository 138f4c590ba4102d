"""A small link stream whose most active node ids are HTML injection payloads."""

import json
import random

IMAGE_PAYLOAD = "<img src=x onerror=alert(1)>"
SCRIPT_PAYLOAD = '</script><a href="/x">%{y} & $b$</a>'
NODE_IDS = [IMAGE_PAYLOAD, SCRIPT_PAYLOAD, "ann", "bob", "a/b?c#d", "007", "7", "2024-01-01"]


def generate_links(hour_count, first_hour=0):
    return [*_generate_hour(hour) for hour in range(first_hour, first_hour + hour_count)]


def _generate_hour(hour):
    rng = random.Random(hour)
    random_pairs = [rng.sample(NODE_IDS, 2) for _ in range(12 + hour % 5)]
    pairs = [NODE_IDS[:2]] * 9 + [NODE_IDS[2:4]] * 4 + random_pairs
    return [(3600 * hour + 100 * index, *pair) for index, pair in enumerate(pairs)]


def to_json_lines(rows):
    return "".join(json.dumps(dict(zip("tuv", row, strict=True))) + "\n" for row in rows)
