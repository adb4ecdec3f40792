"""Find the loosest tolerance that reaches the gap, in few fits.

A probe is a dict of the `tol` tried and, unless the fit was stopped, its `gap` and `seconds`.
"""

import math

from benchmarks.problem import TARGET_GAP

_LONGEST_STRIDE = 4  # rungs, at two to a decade
_MOST_STOPPED = 2
_PROBES_IN_A_STALL = 3


def loosest_reaching(probes):
    return max((p["tol"] for p in probes if p.get("gap", math.inf) <= TARGET_GAP), default=None)


def stopped(probes):
    return [probe for probe in probes if "gap" not in probe]


def misses(probes):
    """Loosest first."""
    missed = [probe for probe in probes if not probe.get("gap", 0) <= TARGET_GAP]
    return sorted(missed, key=lambda probe: -probe["tol"])


def _has_stalled(missed):
    """Near the optimum and no nearer as the tolerance falls: a bias, or rounding."""
    recent = missed[-_PROBES_IN_A_STALL:]
    if len(recent) < _PROBES_IN_A_STALL or recent[0]["tol"] < 300 * recent[-1]["tol"]:
        return False
    return recent[-1]["tol"] < 1e-8 and not recent[-1]["gap"] < 0.9 * recent[0]["gap"]


def next_tolerance(ladder, likely, probes, seconds_to_beat):
    """The rung to try, or None when the search is over. `ladder` is loosest first."""
    if not probes:
        return likely
    missed, reached = misses(probes), loosest_reaching(probes)
    if reached is None and (
        len(stopped(probes)) >= _MOST_STOPPED
        or _has_stalled(missed)
        # A tighter tolerance can only take longer still.
        or any(probe["seconds"] > seconds_to_beat and not probe["cold"] for probe in missed)
    ):
        return None
    enough = [ladder.index(probe["tol"]) for probe in probes if probe not in missed]
    tight = min(enough, default=len(ladder))
    loose = max((at for p in missed if (at := ladder.index(p["tol"])) < tight), default=-1)
    if tight - loose == 1:
        return None
    if enough:
        # The likely rung is seldom far off, so a search from above begins with short steps.
        stride = len(probes) if reached else _LONGEST_STRIDE
        return ladder[max((loose + tight) // 2, tight - stride)]
    # A gap falls about as the square of a gradient's tolerance, so a decade to a rung.
    decades = math.log10(missed[-1]["gap"] / TARGET_GAP)
    stride = math.ceil(decades) if decades < _LONGEST_STRIDE else _LONGEST_STRIDE
    if len(missed) > 1 and not missed[-1]["gap"] < 0.9 * missed[-2]["gap"]:
        stride = _LONGEST_STRIDE
    return ladder[min(loose + stride, tight - 1)]
