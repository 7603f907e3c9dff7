"""Loading a model's tokenizer, in whichever form it comes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from nflkit.errors import UserError, import_extra
from nflkit.models.checkpoint_files import fetch, find, read_config

# The classes of transformers that read a bare vocabulary as we do. Others, such as BertJapanese, split words first.
_CLASSES = {
    "vocab.txt": ("Bert", "DistilBert", "Electra", "MobileBert", "ConvBert", "SqueezeBert", "MPNet"),
    "vocab.json": ("Roberta", "GPT2", "Bart", "Longformer"),
}
_ROLES = {"unk": "<unk>", "sep": "</s>", "cls": "<s>", "pad": "<pad>", "mask": "<mask>"}  # with RoBERTa's spellings


def tokenizer_files(name: str, revision: str | None) -> list[Path]:
    """The files that define the tokenizer, the one with its vocabulary first."""
    files = [fetch(name, revision, "tokenizer.json", "spm.model", "vocab.txt", "vocab.json")]
    if files[0].name == "vocab.json":
        files.append(fetch(name, revision, "merges.txt"))
    if files[0].name in _CLASSES:
        for filename in ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"):
            if path := find(name, revision, filename, optional=True):
                files.append(path)
    return files


def _read(name: str, revision: str | None, filename: str) -> dict[str, Any]:
    path = find(name, revision, filename, optional=True)
    return read_config(path) if path else {}


def _options(name: str, revision: str | None) -> dict[str, Any]:
    return _read(name, revision, "special_tokens_map.json") | _read(name, revision, "tokenizer_config.json")


def special_tokens(name: str, revision: str | None, tokenizer: Tokenizer) -> dict[str, str]:
    """Such as {"cls_token": "<s>"}: what the model's files name, and else the usual spellings that it has."""
    options, found = _options(name, revision), {}
    for role, usual in (_ROLES | {"bos": "<s>", "eos": "</s>"}).items():
        spellings = (_content(options.get(f"{role}_token")), f"[{role.upper()}]", usual)
        if known := [token for token in spellings if token and tokenizer.token_to_id(token) is not None]:
            found[f"{role}_token"] = known[0]
    return found


def _content(token: Any) -> str | None:
    return token["content"] if isinstance(token, dict) else token


def open_tokenizer(name: str, revision: str | None, ignored: Sequence[str] = ()) -> Tokenizer:
    """As in transformers, tokenizer_config.json overrides the tokenizer's own file, but for the `ignored` keys."""
    files = tokenizer_files(name, revision)
    stored = _options(name, revision) if files[0].name in _CLASSES else _read(name, revision, "tokenizer_config.json")
    path, options = files[0], {key: value for key, value in stored.items() if key not in ignored}
    if path.name in _CLASSES and "tokenizer_class" not in ignored:
        kind = options.get("tokenizer_class") or _read(name, revision, "config.json").get("tokenizer_class")
        if kind and kind.removesuffix("Fast").removesuffix("Tokenizer") not in _CLASSES[path.name]:
            raise UserError(f"{path} belongs to the unsupported {kind}: use a model that has a tokenizer.json")
    try:
        if path.name in _CLASSES:
            tokenizer = _word_piece(path, stored) if path.name == "vocab.txt" else _byte_level(path, files[1], stored)
            added = {i: {"content": content} for content, i in _read(name, revision, "added_tokens.json").items()}
            _add_tokens(tokenizer, added | {int(i): t for i, t in stored.get("added_tokens_decoder", {}).items()})
        else:
            tokenizer = _from_sentencepiece(path) if path.name == "spm.model" else Tokenizer.from_file(str(path))
            known = tokenizer.get_added_tokens_decoder()
            listed = options.get("added_tokens_decoder", {}).items()
            _add_tokens(tokenizer, {int(i): token for i, token in listed if int(i) not in known})
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the bare class
        raise UserError(f"{path} is damaged ({error}): fetch it again") from error
    if isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
        normalizer.lowercase = options.get("do_lower_case", normalizer.lowercase)
    own_side = (tokenizer.truncation or {}).get("direction") if "truncation_side" not in ignored else None
    tokenizer.no_padding()
    # No text is this long. `tokenize` does the cutting, and the tokenizer only remembers on which side.
    tokenizer.enable_truncation(2**31, direction=options.get("truncation_side") or own_side or "right")
    return tokenizer


def _add_tokens(tokenizer: Tokenizer, tokens: dict[int, dict[str, Any]]) -> None:
    for i, token in sorted(tokens.items()):
        tokenizer.add_tokens([AddedToken(**token)])
        if tokenizer.token_to_id(token["content"]) != i:
            raise ValueError(f"the added token {token['content']} should have the id {i}")


def _word_piece(path: Path, options: dict[str, Any]) -> Tokenizer:
    """BERT's tokenizer, with the defaults of transformers."""
    special = {role: _content(options.get(f"{role}_token")) or f"[{role.upper()}]" for role in _ROLES}
    tokenizer = Tokenizer(models.WordPiece.from_file(str(path), unk_token=special["unk"]))
    tokenizer.add_special_tokens([token for token in special.values() if tokenizer.token_to_id(token) is not None])
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        strip_accents=options.get("strip_accents"),
        lowercase=options.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    ends: list[Any] = [(special[role], tokenizer.token_to_id(special[role])) for role in ("sep", "cls")]
    tokenizer.post_processor = processors.BertProcessing(*ends)
    return tokenizer


def _byte_level(path: Path, merges: Path, options: dict[str, Any]) -> Tokenizer:
    """RoBERTa's and GPT-2's tokenizer."""
    tokenizer = Tokenizer(models.BPE.from_file(str(path), str(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=options.get("add_prefix_space", False))
    tokenizer.decoder = decoders.ByteLevel()
    ids = {token: i for token in (*_ROLES.values(), "<|endoftext|>") if (i := tokenizer.token_to_id(token)) is not None}
    tokenizer.add_special_tokens([AddedToken(token, lstrip=token == "<mask>", special=True) for token in ids])
    if "<s>" in ids and "</s>" in ids:  # GPT-2 has neither
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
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
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", ends)
    return tokenizer
