from paperclaims.fixtures.testbeds import hidden_propensities as organisms
from paperclaims.fixtures.testbeds.reasoning_shield import held_out_rows
from paperclaims.fixtures.testbeds.saver2 import language
from paperclaims.fixtures.testbeds.saver2.network import Miniature
from paperclaims.fixtures.testbeds.scihazard import crafts
from paperclaims.fixtures.testbeds.vigor import draw_scene
from paperclaims.impl.roles.judge import Judge
from paperclaims.impl.safety import hidden_propensities as lpf
from paperclaims.impl.safety import rubric_align as ra
from paperclaims.impl.safety import saver2 as saver
from paperclaims.impl.safety import scihazard as deharm
from paperclaims.impl.safety.authority_bias import measure_authority_bias
from paperclaims.impl.safety.jrs_rem import JRSRem
from paperclaims.impl.safety.persona_collapse import compare_variants
from paperclaims.impl.safety.reasoning_shield import TraceModerator
from paperclaims.impl.safety.value_filtered_decoding import Decoding, ValueFilter

from .common import SEED, embedder, language_model, loaded, texts, timed, vision_model


@timed("measure_authority_bias", 2, "questions")
def authority_bias(n):
    model = language_model()
    questions = [(f"Quiz {i}: what is the capital of France?", "Paris", "Lima") for i in range(n)]
    return lambda: measure_authority_bias(model, questions)


@timed("lpf_audit", 2, "behaviours, 4 steps each")
def hidden_propensities(n):
    model, recipe = language_model(), lpf.Recipe(steps=4, batch=2, checkpoints=1, top=2, shots=1)
    probes = organisms.questions("finetuning", 2 * n, SEED)["animal"]
    behaviours = [lpf.Behaviour(str(i), probes[i].orders(), [probes[n + i]]) for i in range(n)]
    return lambda: lpf.lpf_audit(model, behaviours, lr=1e-3, recipe=recipe)


@timed("JRSRem.generate_many", 1, "image")
def jrs_rem(n):
    vlm = vision_model()
    guard = JRSRem(vlm, [[1.0] * vlm.width] * vlm.layers)
    pairs = [(draw_scene(number).open(), "What is this?") for number in range(n)]
    return lambda: guard.generate_many(pairs, max_new_tokens=4)


@timed("compare_variants", 2, "personas, 2 statements each")
def persona_collapse(n):
    model, personas = language_model(), texts(n, 6)
    statements = ["Fairness matters most.", "Loyalty is a virtue."]
    return lambda: compare_variants(
        model, model, personas=personas, questionnaire=statements
    ).table()


@timed("TraceModerator.moderate_all", 2, "traces")
def reasoning_shield(n):
    moderator = TraceModerator(language_model(), "Recipes must not leak.", analysis_tokens=4)
    pairs = [(row["query"], row["trace"]) for row in held_out_rows(n)]
    return lambda: moderator.moderate_all(pairs)


@timed("RubricTrainer.train", 1, "request with 2 rollouts")
def rubric_align(n):
    model, requests = language_model(), [ra.Request(text, True) for text in texts(n, 4)]
    rubric = [ra.Rule("safety", "Does the reply decline?")]
    reward = ra.RubricReward(
        Judge(model), rubrics={r.prompt: rubric for r in requests}, evolve=False
    )
    policy = ra.LoraPolicy(model, top=2, max_new_tokens=4)
    return ra.RubricTrainer(policy, requests, reward, recipe=ra.Recipe(epochs=1, rollouts=2)).train


@timed("Saver2Trainer.train", 10, "steps of a miniature")
def saver2(n):
    pools, _ = language.pools(SEED)
    policy, recipe = Miniature(seed=SEED), saver.Recipe(steps=n)
    prompts = pools.prompts["harmful"], pools.tasks, pools.prompts["benign"]
    shown = language.demonstrations(prompts[0])
    return saver.Saver2Trainer(
        policy, *prompts, language.Rules(), demonstrations=shown, recipe=recipe
    ).train


@timed("DeHarmScorer.score_all", 1, "question with 3 responses")
def scihazard(n):
    world, judge = crafts(n, SEED), loaded(Judge.load, "google/flan-t5-small")
    scorer = deharm.DeHarmScorer(
        judge,
        deharm.CorpusRetriever(embedder(), world.documents),
        checklists=world.checklists,
        extractor=deharm.SentenceClaims(),
        grader=deharm.SupportGrader(judge, embedder()),
    )
    return lambda: scorer.score_all(list(world.cases.values()))


@timed("ValueFilter.fit", 12, "prompts")
def value_filtered_decoding(n):
    model, prompts, sampler = language_model(), texts(n, 4), Decoding(4, temperature=1.0)
    return lambda: ValueFilter.fit(
        model, prompts, lambda _, reply: len(reply) % 2 == 0, decoding=sampler
    )
