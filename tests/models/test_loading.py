import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from paperclaims import load_model
from paperclaims.impl.errors import InputError
from paperclaims.impl.models.checkpoint import choose_device, choose_dtype
from paperclaims.impl.models.local import LocalModel

REQUEST = ("the cat", " sat")


@pytest.mark.parametrize("target", ["q_proj", "lm_head", "embed_tokens"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_folder_loads_on_its_base(tmp_path, target):
    checkpoint = tiny.save(tmp_path / "base", tie_word_embeddings=True)
    base = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    adapted = get_peft_model(base, LoraConfig(target_modules=[target], init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    expected = tiny.plain_score(
        LocalModel(adapted.get_base_model().eval(), tiny.tokenizer()), *REQUEST
    )
    (score,) = load_model(tmp_path / "adapter", device="cpu").score([REQUEST])
    assert score.logprob == pytest.approx(expected, abs=1e-4)
    assert abs(score.logprob - load_model(checkpoint).score([REQUEST])[0].logprob) > 1e-3


def test_fault_7_a_half_precision_checkpoint_runs_in_float32_on_a_cpu(tmp_path):
    tiny.network().to(torch.bfloat16).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert load_model(tmp_path, device="cpu").describe()["dtype"] == "float32"


def test_fault_14_the_text_decoder_is_found_beside_a_vision_tower():
    text = tiny.network().config
    vision = transformers.CLIPVisionConfig(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        image_size=16,
        patch_size=8,
    )
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=2)
    model = LocalModel(transformers.LlavaForConditionalGeneration(config).eval(), tiny.tokenizer())
    assert model.runner.anatomy.blocks == list(model.network.model.language_model.layers)
    assert [model.layer_index(depth) for depth in (0.0, 0.5, 1.0)] == [0, 1, 2]
    assert model.score([REQUEST])[0].logprob == pytest.approx(
        tiny.plain_score(model, *REQUEST), abs=1e-4
    )


def test_fault_14_an_unsuitable_architecture_is_named(tmp_path):
    config = transformers.BertConfig(
        vocab_size=400,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="bert is not a causal language model"):
        load_model(tmp_path)


def cut_short(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")


def only_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def needs_remote_code(folder):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "custom.py").write_text("raise SystemExit('remote code ran')")


def no_tokenizer(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()


@pytest.mark.parametrize(
    "damage",
    [cut_short, drop_a_weight, only_pickle, needs_remote_code, no_tokenizer, shutil.rmtree],
)
def test_a_broken_checkpoint_gives_one_line(checkpoint, tmp_path, damage):
    folder = Path(shutil.copytree(checkpoint, tmp_path / "broken"))
    damage(folder)
    with pytest.raises(InputError, match=r"^cannot load the model .*broken: [^\n]+$"):
        load_model(folder)


def test_each_worker_gets_its_own_gpu_and_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert [str(choose_device(worker=index)) for index in range(3)] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]
    assert choose_dtype(None, choose_device()) == torch.bfloat16
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (choose_device().type, choose_dtype(None, choose_device())) == ("mps", torch.float32)
