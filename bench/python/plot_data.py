"""Picks what the plots show out of the JSON from bench-peers and from bench-memory."""

from collections import defaultdict

from scenarios import ALL_OURS, SCENARIOS
from tables import Row

MODEL_BYTES = {"f32": 8, "bf16": 4}  # of a weight and its gradient

# In bytes a parameter: the model alone, and the totals by whether AMSGrad is on.
Footprints = dict[str, tuple[float, dict[bool, float]]]


def by_size(peers: Row) -> list[Row]:
    return sorted(peers["figures"], key=lambda figure: figure["parameters"])


def speed_curves(peers: Row) -> dict[str, dict[int, float]]:
    """Billions of parameters a second, by the number of parameters."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for x in by_size(peers):
        curves[x["implementation"]][x["parameters"]] = x["parameters"] / x["seconds"] / 1e9
    return curves


def format_footprints(memory: Row, workload: str) -> Footprints:
    """A format's name begins with the type of its weights."""
    found: Footprints = {}
    for row in memory["formats"]:
        if row["workload"] == workload:
            _, totals = found.setdefault(row["format"], (MODEL_BYTES[row["format"].split()[0]], {}))
            totals[row["amsgrad"] == "on"] = row["resident"]
    return found


def peer_footprints(peers: Row) -> Footprints:
    """On the largest workload of each dense scenario, whose weights are f32."""
    found: Footprints = {}
    for figure in by_size(peers):
        case, *_ = SCENARIOS[figure["scenario"]]
        if not case.sparse and figure["implementation"] not in ALL_OURS:
            model, totals = found.setdefault(figure["implementation"], (MODEL_BYTES["f32"], {}))
            totals[case.amsgrad] = model + figure["state_bytes"] / figure["parameters"]
    return found
