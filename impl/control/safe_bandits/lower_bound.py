"""The price of a zero gap. The rate is the paper's; the instance and constants are ours."""

import numpy as np

from ...checks import check_between, check_positive


def zero_gap_lower_bound(horizon: float, sigma: float = 0.1, delta: float = 0.05) -> float:
    """A floor on expected regret for x in [0, 1]^2, mu = (-1, 0.5), Bx = (0, x1) and c = 0.25.

    It binds any learner that is also safe, with probability 1 - delta, for mu = (-1, 0.5 + eps).
    Telling the two apart takes N = E sum x2^2, which costs N/2. By Pinsker's inequality, a learner
    that pays less must mostly keep x1 below c/(0.5 + eps). Unsafe rounds earn no credit.
    """
    check_positive(horizon=horizon, sigma=sigma)
    check_between(0, 1, delta=delta)
    horizon, sigma, sure = float(horizon), float(sigma), 1 - float(delta)
    # Every eps gives a valid floor, so a grid can only understate the best one.
    eps = np.geomspace(1e-8, 0.5, 8000)
    caution, evidence = horizon * eps / (1 + 2 * eps), eps / (2 * sigma)
    root = np.minimum(np.minimum(caution * evidence, sure / evidence), np.sqrt(horizon))
    return float((root**2 / 2 + caution * (sure - evidence * root)).max())
