from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from conftest import KINDS, ROOT, real_model
from nflkit.encoder import Batch, attend, pack
from nflkit.models.checkpoint import open_model
from nflkit.models.deberta import Deberta
from nflkit.models.tokenization import tokenize


def per_text(hidden, batch):
    return [hidden[batch.segments == i] for i in range(len(batch.first))]


def random_texts(lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(5, 60, length).astype(np.int32) for length in lengths]


@torch.no_grad()
def assert_matches_transformers(name, texts):
    oracle, batch = transformers.AutoModel.from_pretrained(name).eval(), pack(texts)
    for ours, text in zip(per_text(open_model(name).encoder()(batch), batch), texts, strict=True):
        expected = oracle(torch.tensor(text)[None].long()).last_hidden_state[0]
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_tiny_models_match_transformers(tiny, kind):
    assert_matches_transformers(tiny[kind], random_texts([128, 3, 40, 17, 70]))  # far into DeBERTa's log buckets


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-bert/bert-base-uncased"])
def test_real_models_match_transformers(name):
    base = real_model(name)
    texts = ["A fine movie.", "Café naïve, 你好!", (ROOT / "corpus/test.csv").read_text()[:5000]]
    tokens, truncated = tokenize(base.tokenizer, texts, 512)
    assert (truncated, len(tokens[-1])) == (1, 512)
    expected = transformers.AutoTokenizer.from_pretrained(name)(texts, truncation=True, max_length=512).input_ids
    assert [t.tolist() for t in tokens] == expected
    assert_matches_transformers(name, tokens)


@pytest.mark.parametrize("kind", ["roberta", "bert", "deberta"])
@settings(max_examples=12)
@given(lengths=st.lists(st.integers(2, 128), min_size=1, max_size=6), prompted=st.booleans())
def test_packed_equals_one_at_a_time(tiny, kind, lengths, prompted):
    torch.manual_seed(0)
    encoder, texts = open_model(tiny[kind]).encoder().double(), random_texts(lengths)
    prompts = torch.randn(2, 2, 4, 3, 8, dtype=torch.double, requires_grad=True) if prompted else None
    leaves = [*encoder.parameters(), *([prompts] if prompted else [])]
    batch = pack(texts)
    packed = torch.cat(per_text(encoder(batch, prompts), batch))
    alone = torch.cat([encoder(pack([text], width_multiple=1), prompts)[0] for text in texts])
    torch.testing.assert_close(packed, alone)
    weights = torch.randn_like(alone)
    torch.testing.assert_close(
        torch.autograd.grad(packed, leaves, weights), torch.autograd.grad(alone, leaves, weights)
    )
    firsts = np.cumsum([0, *lengths[:-1]])
    torch.testing.assert_close(encoder(batch, prompts, keep=batch.first), alone[firsts])


class LargestTensor(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize(("rows", "width"), [(32, 512), (10_922, 3)])  # a training batch, and a GPU's of the vocabulary
def test_deberta_makes_nothing_larger_than_each_tokens_scores_for_the_buckets(tiny, rows, width):
    base = {"hidden": 768, "heads": 12, "intermediate": 3072, "layers": 1, "buckets": 256, "max_distance": 512}
    with torch.device("meta"):  # tensors with shapes and no memory
        encoder = Deberta(replace(open_model(tiny["deberta"]).config, **base))
        ids = torch.zeros(rows, width, dtype=torch.long)
        with LargestTensor() as largest:
            encoder(Batch(ids, ids, ids, ids, ids[:, 0])).sum().backward()
    assert largest.bytes == 4 * rows * 12 * width * 512


@pytest.mark.parametrize("biased", [False, True])
def test_prompts_are_more_keys_and_values(biased):
    torch.manual_seed(0)
    (q, k, v), prompt = torch.randn(3, 1, 4, 6, 8), torch.randn(2, 4, 5, 8)
    bias = torch.randn(1, 4, 6, 6) * biased
    ours = attend(q, k, v, bias if biased else torch.ones(1, 1, 6, 6, dtype=torch.bool), prompt, 0.0)
    for h in range(4):
        scores = q[0, h] @ torch.cat([prompt[0, h], k[0, h]]).T / 8**0.5
        scores[:, 5:] += bias[0, h]
        expected = scores.softmax(-1) @ torch.cat([prompt[1, h], v[0, h]])
        torch.testing.assert_close(ours[0, :, 8 * h : 8 * h + 8], expected)


@torch.no_grad()
def test_each_layer_gets_its_own_prompt_and_positions_do_not_shift(tiny):
    torch.manual_seed(0)
    prompts, (text,) = torch.randn(2, 2, 4, 3, 8), random_texts([9])
    past = transformers.DynamicCache()
    for i, (keys, values) in enumerate(prompts):
        past.update(keys[None], values[None], i)
    oracle = transformers.AutoModel.from_pretrained(tiny["bert"]).eval()
    hidden = oracle.embeddings(torch.tensor(text)[None].long())
    expected = oracle.encoder(hidden, cache=past).last_hidden_state
    torch.testing.assert_close(open_model(tiny["bert"]).encoder()(pack([text], 1), prompts), expected)
