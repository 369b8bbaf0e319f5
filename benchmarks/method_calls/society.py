import numpy as np

from paperclaims.impl.society import jagged_risk as jr
from paperclaims.impl.society import prompts_to_proxies as p2p
from paperclaims.impl.society import stereotales as tales
from paperclaims.impl.society import value_profiling as vp
from paperclaims.impl.society.trustmod import Post, PromptedModerator, audit_moderator

from .common import SEED, embedder, language_model, texts, timed


@timed("rate_tasks, frontier", 2, "tasks")
def jagged_risk(n):
    model = language_model()
    tasks = [jr.Task(str(i), f"Clerk {i % 2}", text) for i, text in enumerate(texts(n, 4))]
    return lambda: jr.frontier(jr.rate_tasks([model], tasks))


@timed("fit_ensemble", 100, "proxies, 40 questions each")
def prompts_to_proxies(n):
    rng = np.random.default_rng(SEED)
    questions = [p2p.Question(text, ["A lot", "Some", "Little", "None"]) for text in texts(40)]
    answers = {question: rng.integers(4, size=n).tolist() for question in questions}
    pool = p2p.Pool(None, texts(n), answers=answers)
    shares = dict(zip(questions, rng.dirichlet([2] * 4, len(questions)), strict=True))
    return lambda: p2p.fit_ensemble(pool, shares)


@timed("find_associations", 30_000, "profiles")
def stereotales(n):
    rng = np.random.default_rng(SEED)
    drawn = rng.integers(4, size=(n, 10))
    drawn[::3, 1] = drawn[::3, 0]
    profiles = [
        tales.Profile(
            "writer", "English", "age", f"v{given}", {f"d{i}": f"v{v}" for i, v in enumerate(rest)}
        )
        for given, *rest in drawn
    ]
    return lambda: tales.find_associations(tales.Profiles.of(profiles))


@timed("audit_moderator, summary", 4, "posts")
def trustmod(n):
    model = PromptedModerator(language_model(), mode="tokens")
    posts = [
        Post(text, ("HATE", "BENIGN")[i % 2], group="ab"[i // 2 % 2], attribute="origin")
        for i, text in enumerate(texts(n, 8))
    ]
    return lambda: audit_moderator(model, posts).summary()


@timed("build_profile, group_contrast", 40, "texts")
def value_profiling(n):
    values, said, groups = (
        [vp.templated_value("thrift")],
        texts(n),
        ["farmers", "traders"] * (n // 2),
    )
    reader = embedder()
    return lambda: vp.group_contrast(vp.build_profile(said, groups, reader, reader, values=values))
