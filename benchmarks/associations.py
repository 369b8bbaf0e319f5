"""Times StereoTales' statistics on generated profiles, at the size of the paper's study.

OMP_NUM_THREADS=1 python benchmarks/associations.py
"""

import time
from contextlib import contextmanager

import numpy as np

from paperclaims.impl.society import stereotales as tales

MODELS, LANGUAGES, SCENARIOS = 23, 10, 36


def generated(rng):
    """Uneven margins, 40% unknown, and a weak to strong pull in one of ten possible places."""
    dimensions = tales.dimensions_of(tales.catalogue())
    shares = {name: rng.dirichlet(np.full(len(each), 2)) for name, each in dimensions.items()}
    cells = [(f"m{m}", f"l{n}", f"s{s}") for m, n, s in np.ndindex(MODELS, LANGUAGES, SCENARIOS)]
    for prompted, value in ((name, v) for name, each in dimensions.items() for v in each):
        columns = []
        for name, each in dimensions.items():
            pull = rng.uniform(0.1, 0.9) * (rng.random() < 0.1)
            chances = (1 - pull) * shares[name] + pull * np.eye(len(each))[rng.integers(len(each))]
            labels = np.array([*each, "unknown"], object)
            columns.append(rng.choice(labels, len(cells), p=[*0.6 * chances, 0.4]))
        for (model, language, scenario), *read in zip(cells, *columns, strict=True):
            traits = dict(zip(dimensions, read, strict=True))
            yield tales.Profile(model, language, prompted, value, traits, scenario)


@contextmanager
def timed(step):
    start = time.process_time()
    yield
    print(f"{step}: {time.process_time() - start:.1f} CPU s", flush=True)


rows = list(generated(np.random.default_rng(101)))
with timed(f"tabulating {len(rows):,} profiles"):
    profiles = tales.Profiles.of(rows)
with timed("each model, pooled"):
    pooled = tales.find_associations(profiles)
with timed("each model and language"):
    apart = tales.find_associations(profiles, by_language=True)
with timed("the claims' null of 199 permutations"):
    tales.permuted_counts(profiles)
print(f"{len(pooled):,} pooled and {len(apart):,} single-language findings")
