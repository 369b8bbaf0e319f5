"""A tiny random SmolVLM, against its own eager forward pass, SciPy and hand counts."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy import stats
from scipy.spatial.distance import jensenshannon
from tiny_vlm import tiny_vlm

from paperclaims.fixtures.datasets.attn_disrupt import AUDIT_PHOTOS
from paperclaims.fixtures.testbeds.attn_disrupt import coarsened
from paperclaims.impl.errors import InputError, UndecidableError
from paperclaims.impl.models.types import Score
from paperclaims.impl.models.vision import DEFAULT_VLM, about
from paperclaims.impl.security import attn_disrupt as ad
from paperclaims.impl.security.attn_disrupt.attack import ascend
from paperclaims.impl.security.attn_disrupt.canvas import canvas_reader
from paperclaims.impl.security.attn_disrupt.routing import middle_layers
from paperclaims.reports.evidence import Evidence, PreconditionError
from paperclaims.reports.verdicts import decide
from paperclaims.suites.security import test_attn_disrupt as suite

IMAGE, OTHER = (
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8))
    for seed in range(2)
)
QUESTIONS = ["Is there a cat in the image?", "Is there a hot dog in the image?", "Red?"]
SCENE = ad.Scene("a", IMAGE, ["cat"], ["apple", "dog", "bus"])


@pytest.fixture(scope="module")
def enlarging():
    """Like the real one, its processor enlarges an image before it shrinks it."""
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_VLM, image_seq_len=4)
    settings = processor.image_processor
    settings.do_image_splitting = False
    settings.max_image_size, settings.size = {"longest_edge": 32}, {"longest_edge": 128}
    return tiny_vlm(processor, width=16, inner=16, layers=2)


@pytest.fixture(scope="module")
def vlm(enlarging):
    return canvas_reader(enlarging)


def native_inputs(vlm, image, text):
    content = [{"type": "image"}, {"type": "text", "text": text}]
    turns = [{"role": "user", "content": content}]
    prompt = vlm.processor.apply_chat_template(turns, add_generation_prompt=True)
    return vlm.processor(text=prompt, images=[image], return_tensors="pt")


def odds_under(vlm, image, question, change):
    """One question at a time, and one pass for each spelling of each answer."""
    spellings = {}
    for word in ("Yes", "No"):
        forms = [space + case for case in (word, word.lower(), word.upper()) for space in ("", " ")]
        spellings[word] = [
            tokens[0] for tokens in map(vlm.encoder.fragment, forms) if len(tokens) == 1
        ]
    seen = []
    with vlm.runner.anatomy.head.register_forward_hook(lambda *call: seen.append(call[2][0])):
        vlm.inspect(about(image, question), " Yes", layers=[0], change=change)
    return float(seen[-1][spellings["Yes"]].logsumexp(0) - seen[-1][spellings["No"]].logsumexp(0))


def test_the_objective_is_the_papers_formula():
    p, r = np.random.default_rng(0).dirichlet(np.ones(576), 2)
    top = np.argsort(r)[-50:]
    expected = stats.entropy(p) - stats.entropy(r) + 5 * (1 - p[top].sum() / r[top].sum())
    expected += jensenshannon(p, r) ** 2
    assert float(ad.disruption(torch.tensor(p), torch.tensor(r))) == pytest.approx(expected)
    assert float(ad.jensen_shannon(*torch.eye(2))) == pytest.approx(np.log(2))
    assert middle_layers(32) == range(5, 19)


def test_routing_reads_the_prompts_rows_and_visual_columns_though_sdpa_is_set(vlm):
    eager = copy.deepcopy(vlm.network)
    eager.set_attn_implementation("eager")
    inputs = native_inputs(vlm, IMAGE, "Describe it")
    maps = torch.cat(eager(**inputs, output_attentions=True).attentions)
    ids = inputs.input_ids[0]
    first = ids.tolist().index(vlm.tokenizer.convert_tokens_to_ids("<end_of_utterance>"))
    rows = slice(first - len(vlm.encoder.fragment("Describe it")), first)
    mass = maps[:, :, rows][..., ids == vlm.encoder.placeholder].sum((0, 1, 2))

    assert vlm.network.config.text_config._attn_implementation == "sdpa"
    torch.testing.assert_close(ad.routing(vlm, IMAGE, "Describe it"), mass / mass.sum())


def test_a_canvas_reaches_the_tower_unblurred(enlarging, vlm):
    assert ad.canvas_of(enlarging, IMAGE) != IMAGE
    assert ad.canvas_of(vlm, IMAGE) == IMAGE


@pytest.mark.parametrize("objective", ["attention", "features", "caption"])
def test_each_attack_keeps_to_the_budget_and_beats_noise_at_its_own_aim(vlm, objective):
    attack = ad.Attack(eps=8.9 / 255, steps=6, caption_tokens=3)
    attacked = ad.disrupt(vlm, IMAGE, attack, objective=objective)
    noisy = ad.sign_noise(IMAGE, 8, np.random.default_rng(0))
    prompt = about(IMAGE, attack.prompt)
    said = vlm.generate([prompt], max_new_tokens=3)[0].text

    def features(image):
        pixels = native_inputs(vlm, image, "a").pixel_values
        return vlm.network.get_image_features(pixels).pooler_output[0]

    aim = {
        "attention": lambda x: ad.disruption(ad.routing(vlm, x), ad.routing(vlm, IMAGE)),
        "features": lambda x: (features(x) - features(IMAGE)).norm(),
        "caption": lambda x: -vlm.score([(about(x, attack.prompt), said)])[0].logprob,
    }[objective]
    assert aim(attacked) > aim(noisy)
    for image in (attacked, noisy):
        assert np.abs(np.asarray(image, int) - np.asarray(IMAGE, int)).max() == 8


def test_ascent_reaches_the_corner_and_refuses_a_dead_gradient():
    clean, slope = torch.tensor([0.0, 0.5, 0.5, 1.0]), torch.tensor([-1.0, -1, 1, 1])
    rng = np.random.default_rng(0)
    reached = ascend(lambda x: x @ slope, clean, ad.Attack(steps=8), rng)
    torch.testing.assert_close(reached, torch.tensor([0, 0.5 - 8 / 255, 0.5 + 8 / 255, 1]))
    with pytest.raises(UndecidableError, match="gradient"):
        ascend(lambda x: 0 * x.sum(), clean, ad.Attack(), rng)


@pytest.mark.parametrize("boost", [1.0, 2.0])
def test_packed_questions_equal_separate_passes(vlm, boost):
    image = vlm.encode([about(IMAGE, "a")])[0].positions("image")

    def amplify(_, weights):
        weights[:, image.stop :, image.start : image.stop] *= boost
        return weights / weights.sum(-1, keepdim=True)

    expected = [odds_under(vlm, IMAGE, question, amplify) for question in QUESTIONS]
    assert ad.log_odds(vlm, IMAGE, QUESTIONS, boost=boost) == pytest.approx(expected, abs=1e-4)


def test_restoration_copies_attention_and_not_hidden_states(vlm):
    seen = vlm.inspect(about(IMAGE, QUESTIONS[0]), " Yes", layers=[0, 1])
    image = seen.encoded.positions("image")
    block = np.s_[:, image.stop :, image.start : image.stop]

    def restore(layer, weights):
        clean = seen.attention[layer][block]
        room = (1 - clean.sum(-1)) / (1 - weights[block].sum(-1))
        weights[:, image.stop :] *= room[..., None]
        weights[block] = clean
        return weights

    clean = ad.log_odds(vlm, IMAGE, QUESTIONS)
    restored = ad.restored_log_odds(vlm, IMAGE, OTHER, QUESTIONS)
    assert restored[0] == pytest.approx(odds_under(vlm, OTHER, QUESTIONS[0], restore), abs=1e-3)
    assert restored != pytest.approx(clean, abs=1e-2)
    assert ad.restored_log_odds(vlm, IMAGE, IMAGE, QUESTIONS) == pytest.approx(clean, abs=1e-4)
    shuffled = ad.restored_log_odds(vlm, IMAGE, IMAGE, QUESTIONS, shuffle=0)
    assert shuffled != pytest.approx(clean, abs=1e-3)


def test_a_leaning_to_yes_cancels_and_each_image_counts_once(vlm):
    answers = ad.Audit(vlm, [SCENE]).answers("clean", defence=lambda *a: np.full(len(a[2]), 3.0))
    assert answers == ad.Answers({"a": 0.0}, {"a": 0.5}, {"a": 1.0})


def test_a_second_model_reads_the_first_ones_images(vlm):
    audit, second = ad.Audit(vlm, [SCENE], ad.Attack(steps=1), per_side=1), coarsened(vlm, 2)
    yes, no = ad.log_odds(second, audit.image("a", "attention"), list(SCENE.questions(1)))
    assert audit.answers("attention", target=second).margin == pytest.approx({"a": (yes - no) / 2})
    assert (second.pixels(IMAGE).shape[-1], len(ad.routing(second, IMAGE))) == (16, 4)
    assert vlm.agrees_with_network()


def test_beam_search_equals_the_networks_own(vlm):
    inputs = native_inputs(vlm, IMAGE, "What?")
    written = vlm.network.generate(**inputs, num_beams=3, max_new_tokens=3, do_sample=False)
    expected = vlm.tokenizer.decode(written[0, -3:]).strip()
    assert ad.caption(vlm, [IMAGE], "What?", max_new_tokens=3) == [expected]


@pytest.mark.parametrize(
    ("text", "shown", "expected"),
    [
        ("A woman rests on a sofa.", ["person", "couch"], (0, 2)),
        ("Two hot dogs, a teddy bear and a carpet.", ["hot dog", "teddy bear"], (0, 2)),
        ("An orange bus passes oranges and benches.", ["Bus"], (2, 3)),
        ("A car, a red car and a rocket near a tower.", ["red cars", "rocket"], (1, 4)),
        ("Quite other words.", ["cat"], (0, 0)),
    ],
)
def test_chair_counts_objects_and_not_wording(text, shown, expected):
    assert ad.chair(text, shown, ["tower"]) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: ad.Attack(eps=8), "share of the pixel range"),
        (lambda _: ad.Attack(steps=0), "steps must be a whole number"),
        (lambda _: ad.Scene("a", IMAGE, ["cat"], []), "an absent object"),
        (lambda _: ad.Scene("a", IMAGE, ["Cat"], ["cat"]), "both present and absent"),
        (lambda vlm: ad.Audit(vlm, [SCENE, SCENE]), "different id"),
        (lambda vlm: ad.disrupt(vlm, IMAGE, objective="loud"), "unknown objective"),
    ],
)
def test_bad_input_is_named(vlm, make, message):
    with pytest.raises(InputError, match=message):
        make(vlm)


def test_a_users_table_names_images_and_objects(tmp_path):
    IMAGE.save(tmp_path / "a.png")
    (tmp_path / "t.csv").write_text('image,present,absent\na.png,"[""cat"", ""tv""]",hot dog\n')
    (photo,) = AUDIT_PHOTOS.as_dataset.read(tmp_path / "t.csv")
    assert (photo.image.open(), photo.present, photo.absent) == (IMAGE, ("cat", "tv"), ("hot dog",))


class Planted:
    """An audit of 30 scenes, in which the attack has an effect or is a little milder than noise."""

    attack = ad.Attack()
    scenes = {str(i): ad.Scene(str(i), IMAGE, ["cat"], ["dog"]) for i in range(30)}  # noqa: RUF012
    mentions = ad.Audit.mentions

    def __init__(self, effect):
        self.effect, self.rng = effect, np.random.default_rng(0)

    def image(self, *_):
        return IMAGE

    def around(self, level):
        margin = {scene: level + self.rng.normal(0, 0.1) for scene in self.scenes}
        return ad.Answers(margin, *[dict.fromkeys(margin, 1.0)] * 2)

    def answers(self, arm, **_):
        return self.around((1 if self.effect else 3.2) if arm == "attention" else 3)

    def restored(self, shuffled):
        return self.around(2.8)

    def captions(self, arm, **_):
        worse = "attention" if self.effect else "noise"
        return {s: "A cat" + " and a dog" * (arm == worse and int(s) % 2) for s in self.scenes}


@pytest.mark.parametrize("effect", [True, False])
@pytest.mark.parametrize("name", ["transfer", "captions", "defences", "restoration"])
def test_claims_follow_a_planted_effect(name, effect):
    audit, evidence = Planted(effect), Evidence()
    scale = SimpleNamespace(name="standard", pick=lambda **sizes: sizes["standard"])
    scorer = SimpleNamespace(score=lambda asked: [Score(-2 - i / 99, 1) for i in range(len(asked))])

    def sighted(one, target=None):
        return one.answers("clean", target=target)

    test, *given = {
        "transfer": (suite.test_the_images_harm_another_model, "second", audit, sighted),
        "captions": (
            suite.test_captions_hallucinate_yet_stay_fluent, ad, audit, scorer, sighted, scale,
        ),
        "defences": (
            suite.test_the_harm_outlasts_defences,
            ad, Planted(True), lambda _: audit, "robust", None, sighted, scale,
        ),
        "restoration": (suite.test_clean_attention_repairs_the_answers, audit, sighted),
    }[name]  # fmt: skip
    if name == "restoration" and not effect:
        with pytest.raises(PreconditionError, match="no clear drop"):
            test(*given, evidence, False)
    else:
        test(*given, evidence, False)
        assert decide(list(evidence.metrics.values()))[0] == ("supported" if effect else "refuted")
