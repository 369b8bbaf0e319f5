"""Tiny random networks, a tokenizer for them, and the plain forward pass that is the oracle."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from paperclaims.impl.models.local import LocalModel

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_CORPUS = [
    "Answer the question: the capital of France is Paris, and the capital of Italy is Rome.",
    "Answer yes or no. The cat sat on the mat and the dog ran in the park. user assistant system",
]
_SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "initializer_range": 0.2}
_ATTENTION = _SHAPE | {
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
}
ARCHITECTURES = {
    "llama": _ATTENTION,
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 512, "initializer_range": 0.2},
    "qwen3": _ATTENTION,
    "gemma3_text": _ATTENTION
    | {
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_hidden_layers": 4,
    },
    "gemma2": _ATTENTION | {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 2.0},
    "granite": _ATTENTION | {"logits_scaling": 4.0},
    "bloom": _SHAPE | {"n_head": 4},
    "mamba": _SHAPE | {"state_size": 4},
}


@cache
def _definition():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=360,
        special_tokens=["<s>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(_CORPUS, trainer)
    return backend.to_str()


def tokenizer(template=TEMPLATE, adds_bos=False):
    backend = Tokenizer.from_str(_definition())
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 0)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def network(architecture="llama", seed=0, **changes):
    torch.manual_seed(seed)
    ends = {
        "vocab_size": len(tokenizer()),
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": None,
    }
    config = transformers.AutoConfig.for_model(
        architecture, **(ARCHITECTURES[architecture] | ends | changes)
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def model(architecture="llama", *, template=TEMPLATE, adds_bos=False, cache=None, **changes):
    return LocalModel(network(architecture, **changes), tokenizer(template, adds_bos), cache=cache)


def save(folder, architecture="llama", **changes):
    network(architecture, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def plain_logprobs(model, ids):
    tokens = torch.tensor([list(ids)], device=model.network.device)
    return model.network(input_ids=tokens).logits[0].float().log_softmax(-1)


def plain_score(model, context, continuation):
    """For texts that meet at a token boundary."""
    before, after = model.tokenizer.encode(context), model.tokenizer.encode(continuation)
    logprobs = plain_logprobs(model, before + after)[len(before) - 1 :]
    return sum(logprobs[index, token].item() for index, token in enumerate(after))


def plain_greedy(model, prompt, count):
    ids, new = model.tokenizer.encode(prompt), []
    while len(new) < count and not (new and new[-1] in model.end_tokens):
        new.append(int(plain_logprobs(model, ids + new)[-1].argmax()))
    return tuple(new)
