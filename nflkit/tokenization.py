"""A model's tokenizer: loading it, and turning texts into ids and ids into readable entries."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from nflkit.data import Tokens
from nflkit.errors import UserError, import_extra


def load_tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = _from_sentencepiece(path) if path.name == "spm.model" else Tokenizer.from_file(str(path))
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the bare class
        raise UserError(f"{path} is damaged ({error}): fetch it again") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _from_sentencepiece(path: Path) -> Tokenizer:
    """DeBERTaV3's tokenizer, for repositories that hold only its SentencePiece model."""
    proto = import_extra("sentencepiece.sentencepiece_model_pb2", "deberta").ModelProto.FromString(path.read_bytes())
    if not proto.HasField("normalizer_spec"):  # a file cut between two pieces still parses
        raise ValueError("it ends early")
    tokenizer = Tokenizer(models.Unigram([(p.piece, p.score) for p in proto.pieces], proto.trainer_spec.unk_id))
    table = proto.normalizer_spec.precompiled_charsmap
    spaces = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Precompiled(table), *spaces] if table else spaces)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"])
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=ends)
    return tokenizer


def tokenize(tokenizer: Tokenizer, texts: Sequence[str], max_length: int) -> tuple[list[Tokens], int]:
    """Each text's ids, cut to `max_length` with the closing token kept, and how many were cut."""
    tokens, truncated = [], 0
    for start in range(0, len(texts), 1024):  # an Encoding is many times the size of its ids
        for encoding in tokenizer.encode_batch_fast(list(texts[start : start + 1024])):
            ids = encoding.ids
            if len(ids) > max_length:
                ids, truncated = ids[: max_length - 1] + ids[-1:], truncated + 1
            tokens.append(np.array(ids, dtype=np.int32))
    return tokens, truncated


def special_ids(tokenizer: Tokenizer) -> list[int]:
    return [i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special]


def entry_text(tokenizer: Tokenizer, entry: int) -> str:
    """A vocabulary entry decoded, its leading space kept."""
    piece = tokenizer.id_to_token(entry) or ""
    return piece.replace("▁", " ") if piece.startswith("▁") else tokenizer.decode([entry])
