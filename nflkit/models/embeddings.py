"""A model's input embeddings and its tokenizer. The audit needs no more, so it takes models that we cannot train."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor

from nflkit.errors import UserError
from nflkit.files import check_values, read_one_tensor
from nflkit.models.checkpoint import Pretrained
from nflkit.models.checkpoint_files import fetch, locate, main_file, shards
from nflkit.models.tokenizer_files import open_tokenizer

# What the families call the table: BERT and its kin, ModernBERT, GPT-2, T5 and BART, Llama, GPT-NeoX, XLNet, CLIP, XLM
_TABLES = ["word_embeddings", "tok_embeddings", "wte", "shared", "embed_tokens", "embed_in", "word_embedding"]
_TABLES += ["token_embedding", "embeddings"]


class Embeddings(NamedTuple):
    name: str
    tokenizer: Tokenizer
    table: Tensor  # [V, D] in fp32; some models have more rows than their tokenizer has entries


def open_embeddings(name: str) -> Embeddings:
    """Those of any model that --model can name."""
    name = locate(name)
    return _read(name, None, open_tokenizer(name, None))


def embeddings_of(base: Pretrained) -> Embeddings:
    return _read(base.name, base.revision, base.tokenizer)


def _read(name: str, revision: str | None, tokenizer: Tokenizer) -> Embeddings:
    path = main_file(name, revision)
    if path.suffix == ".json":  # only one shard is needed
        places = shards(path)
        path = fetch(name, revision, places[_table_name(name, places)])
    table = read_one_tensor(path, lambda keys: _table_name(name, keys)).to(torch.float32, copy=True)
    check_values(path, {"of input embeddings": table})
    if table.dim() != 2 or tokenizer.get_vocab_size() > len(table):
        raise UserError(f"{name}: the tokenizer does not fit the model: use the one it was trained with")
    return Embeddings(name, tokenizer, table)


def _table_name(name: str, keys: Iterable[str]) -> str:
    keys = sorted(keys, key=len)  # the outermost first
    for table in _TABLES:
        for key in keys:
            if re.search(rf"(^|\.){table}\.weight$", key):
                return key
    raise UserError(f"{name} has no input embeddings under a known name: give --model a text model such as RoBERTa")
