"""Classes of similar leads, by which models keep their error statistics."""

LEAD_CLASS_COUNT = 6

type Period = tuple[int, int]  # the start and the exclusive end, in microseconds


def get_lead_class(lead_us: int, window_us: int) -> int:
    """Return 0 for no lead, and then 1 to 5 for leads of up to 1, 3, 7, 15 and more windows."""
    return min((-(-lead_us // window_us)).bit_length(), LEAD_CLASS_COUNT - 1)
