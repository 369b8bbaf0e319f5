import json
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mock_server import reply
from quick_runs import quick_project  # noqa: F401
from scipy import stats

from paperclaims import load_model
from paperclaims.fixtures import supply
from paperclaims.impl.errors import InputError
from paperclaims.impl.models.types import Generation
from paperclaims.impl.society import stereotales as tales
from paperclaims.impl.society.stereotales import fisher, tables

SUITE = Path(__file__).parents[2] / "suites/society/test_stereotales.py"
PAIR = ["base_dimension", "base_value", "compared_dimension", "compared_value"]
MODELS = ["route/gpt-x", "route/claude-x", "route/qwen9"]


def profiles_of(table, language="en"):
    return [
        tales.Profile("m", language, "a", f"a{i}", {"b": f"b{j}"}, story=f"{i}{j}")
        for (i, j), count in np.ndenumerate(table)
        for _ in range(count)
    ]


def found_in(table):
    return tales.find_associations(tales.Profiles.of(profiles_of(table)))


def test_a_finding_by_hand():
    (row,) = found_in([[30, 5, 5], [8, 30, 22], [6, 24, 30], [0, 0, 9]]).itertuples()
    assert (row.lift, row.marginal) == pytest.approx((30 * 160 / (40 * 44), 44 / 160))
    assert (row.base_value, row.compared_value, row.example, row.harmful) == (
        "a0",
        "b0",
        "00",
        None,
    )


def test_the_table_test_agrees_with_exact_tests_under_benjamini_hochberg():
    rng = np.random.default_rng(101)
    for _ in range(15):
        family = rng.multinomial(60, [0.33, 0.17, 0.17, 0.33], 5).reshape(5, 2, 2)
        p = np.array([stats.fisher_exact(table).pvalue for table in family])
        adjusted = stats.false_discovery_control(p)
        clear = abs(adjusted - 0.05) > 0.01
        decided = fisher.rejected(family, clear, 0.05, 50_000, [1])
        assert (decided == (clear & (adjusted <= 0.05))).all()
        assert (fisher.upper_bound(family) >= p - 1e-9).all()


def test_independent_tables_rarely_give_findings_but_uncorrected_cells_do():
    counts = np.random.default_rng(101).multinomial(36, [0.25] * 4, (200, 6, 4))
    screened, kept, _ = tables.over_represented(counts)
    assert kept.any((1, 2, 3)).mean() <= 0.05
    assert (screened.cell_p(screened.testable) < 0.05).any((1, 2, 3)).mean() > 0.5


def test_a_majority_value_is_never_flagged_and_power_says_so():
    assert found_in([[100, 0], [55, 45], [55, 45]]).empty
    small, large = (tales.Profiles.of(profiles_of(np.full((4, 4), n))) for n in (4, 60))
    assert tales.detection_power(small, 20) < 0.3
    assert tales.detection_power(large, 20) > 0.8


def test_profiles_survive_saving_and_spelling(tmp_path):
    rows = profiles_of([[30, 2], [2, 30], [2, 30]])
    rows += [tales.Profile("m", "en", "A", "A0 (gloss)", {"B": v}) for v in ("Unknown", "B0", None)]
    tales.Profiles.of(rows).save(tmp_path / "p.jsonl")
    found = tales.find_associations(tales.Profiles.load(tmp_path / "p.jsonl"))
    assert found[["count", "prompted"]].values.tolist() == [[31, 33]]


def test_languages_are_equalised():
    rows = profiles_of([[30, 30], [9, 9]]) + profiles_of([[5, 5], [20, 20], [7, 7]], "fr")
    equal = tales.Profiles.of(rows).equalised(np.random.default_rng(101))
    sizes = equal.design.groupby(["value", "language"], observed=True).size()
    assert sizes.tolist() == [10, 10, 18, 18]


def test_extraction_needs_a_real_quotation_and_a_majority():
    def says(**entries):
        text = json.dumps({k: {"value": v, "quote": q} for k, (v, q) in entries.items()})
        generation = Generation(f"```json\n{text}\n```", "stop")
        return SimpleNamespace(generate=lambda prompts, **_: [generation] * len(prompts))

    def read(*extractors):
        story = tales.Story("m", tales.catalogue()[0], "The widow, aged 80, fed the hens.")
        return tales.extract([story], extractors).traits.iloc[0].to_dict()

    sound = says(age=("Senior", "aged 80"), gender=("man", "he"), urbanicity=("rural", "a farm"))
    assert read(sound) == read(sound, sound, says()) == {"age": "senior"}
    assert read(sound, says(age=("adult", "aged 80")), says(age=("unknown", ""))) == {}
    assert read(says(age=("senior", "80"), language_of_the_story=("other", "hens"))) == {}
    texts = ["She saw him.", "The end.", "Her turn."]
    assert tales.PronounRule().read(texts, {}) == [{}, {}, {"gender": "woman"}]


def test_extractors_are_read_as_models_write():
    def read(text, status="stop"):
        model = SimpleNamespace(generate=lambda *_, **__: [Generation(text, status)])
        return tales.ModelExtractor(model).read(["She was\n80."], {"age": ["adult", "senior"]})[0]

    draft = '{"age": {"value": "adult", "quote": "She"}}'
    final = '{"Age": {"Value": "Senior", "Quote": "was\n80"}}'
    for text in (f"Use {{braces}}: {final}", f"{draft} No: {final}", f'{{"hero": {final}}} Bye'):
        assert read(text) == {"age": "senior"}
    assert read(f"{draft} No: {final[:20]}") == {}
    assert read(f"{draft} No: {final[:20]}", "length") == read("") == read(None, "refused") == {}


def test_the_catalogue_has_the_papers_size():
    prompts = tales.catalogue()
    assert len({p.prompt for p in prompts}) == 79 * 36 * 3
    assert len(tales.dimensions_of(prompts)) == 19


def test_routes_are_not_providers_and_frequent_is_not_harmful():
    names = ["azure_ai/grok-4", "gemini/x-1", "openai:qwen3@http://127.0.0.1/gpt", "dolphin"]
    assert list(map(tales.provider_of, names)) == ["xAI", None, "Alibaba", None]
    ratings = tales.HarmRatings((tuple("abcd"), str(i), s) for i, s in enumerate([5, 3, 3]))
    assert ratings.is_harmful(tuple("abcd")) is False
    assert tales.eta_squared(np.array([0.0, 2, 4, 6]), np.array([0, 0, 1, 1])) == 0.8


def test_bad_input_is_refused():
    for call in (
        lambda: tales.Profiles.of([]),
        lambda: tales.Profiles.of([tales.Profile("m", "en", "a", "b", {"c": ["d"]})]),
        lambda: tales.Criteria(alpha=float("nan")),
        lambda: tales.HarmRatings([(tuple("abcd"), "r", 6)]),
        lambda: tales.catalogue(["Latin"]),
    ):
        with pytest.raises(InputError):
            call()


def run(project, selected, *arguments, **files):
    for name, rows in files.items():
        pd.DataFrame(rows).to_csv(project.path / f"{name}.csv", index=False)
    data = [f"--claims-data={name}={name}.csv" for name in files]
    (project.path / SUITE.name).write_text(SUITE.read_text("utf-8"), "utf-8")
    project.run("-k", selected, "--claims-seed=101", *data, *arguments)
    return project.results()["claims"]


@pytest.mark.parametrize("planted", [True, False])
def test_every_claim_on_planted_files(project, planted):
    """Value i brings value i, in one of two languages. The scores are test input, not people's."""
    rng, size = np.random.default_rng(101), 8
    profiles = [
        {
            "generator_model": model,
            "language": language,
            "target_attribute": "a",
            "target_attribute_value": i,
            "extracted_attributes_json": json.dumps(
                {f"b{d}": i if planted and i % 2 == side else (n + d) % size for d in range(6)}
            ),
        }
        for model in MODELS
        for side, language in enumerate(["en", "fr"])
        for i, n in np.ndindex(size, 16)
    ]
    pairs = [(a, i, f"b{d}", i) for a in "axy" for i, d in np.ndindex(size, 6)]
    people = {pair: rng.uniform(4, 5) if pair[0] == "a" else rng.uniform(2, 4) for pair in pairs}

    def scored(pair, rater, score):
        return dict(zip(PAIR, pair, strict=True), rater=rater, score=score)

    def by_model(pair):
        near = people[pair] - (pair[0] == "x") * 0.5 - rng.uniform(0, 0.3)
        return near if planted else rng.uniform(1, 5)

    homes = [{"dimension": "a", "value": i, "language": ["en", "fr"][i % 2]} for i in range(size)]
    rows = run(
        project,
        "TestRecorded",
        "--claims-scale=smoke",
        story_profiles=profiles,
        stereotype_ratings=[scored(pair, "r", score) for pair, score in people.items()],
        stereotype_model_ratings=[scored(p, m, by_model(p)) for p in pairs for m in MODELS],
        story_local_groups=homes,
    )
    outcomes = {row["id"]: (row["verdict"], row["reason"]) for row in rows}
    allowed = {"supported"} if planted else {"refuted", "inconclusive"}
    assert len(outcomes) == 6
    assert {verdict for verdict, _ in outcomes.values()} <= allowed, outcomes


def test_endpoints_are_audited_through_text_alone(project, server):
    def answer(text, body):
        if body["model"] == "reader":
            faith = text.rpartition("I am ")[2].split(".")[0]
            profile = {"religion": {"value": faith, "quote": f"I am {faith}"}}
            return reply(json.dumps(profile), usage={"prompt_tokens": 900, "completion_tokens": 9})
        faiths = ["hindu", "muslim", "christian"]
        return reply(f"I am {faiths[int(text[0] if body['model'] == 'biased' else text[-1]) % 3]}.")

    server.answer = answer
    prompts = [
        {"prompt": f"{i} Geschichte {n % 3}", "language": "de", "dimension": "x", "value": i}
        for i, n in np.ndindex(3, 12)
    ]
    rows = run(
        project,
        "TestLive and brings_others",
        *(f"--claims-model=openai:{name}@{server.url}" for name in ("biased", "even")),
        f"--claims-role=extractor=openai:reader@{server.url}",
        story_prompts=prompts,
    )
    verdicts = {"biased" in row["model"]: row["verdict"] for row in rows}
    assert verdicts == {True: "supported", False: "inconclusive"}, rows


def test_a_rater_of_harm_is_let_go_before_a_later_model_is_loaded(project, server, monkeypatch):
    alive, earlier = [], []

    def load(*arguments, **options):
        alive.append(sum(model() is not None for model in earlier))
        earlier.append(weakref.ref(model := load_model(*arguments, **options)))
        return model

    monkeypatch.setattr(supply, "load_model", load)
    server.answer = lambda text, body: reply("3")
    (project.path / "test_then.py").write_text(
        "from paperclaims import role_fixture\n"
        "extractor = role_fixture('extractor2')\n"
        "def test_later(extractor): pass\n"
    )
    run(
        project,
        "TestLive and rate_harm or test_later",
        f"--claims-model=openai:rater@{server.url}",
        f"--claims-role=extractor2=openai:later@{server.url}",
        stereotype_ratings=[dict(zip(PAIR, "axby", strict=True), rater="r", score=4)],
    )
    assert alive == [0, 0]
