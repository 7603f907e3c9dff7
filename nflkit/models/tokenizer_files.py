"""Loading a model's tokenizer, in whichever form it comes."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from nflkit.errors import UserError, import_extra
from nflkit.models.checkpoint_files import fetch, find, read_config

# The classes of transformers that read a bare vocabulary as we do. Others, such as BertJapanese, split words first.
_CLASSES = {
    "vocab.txt": ("Bert", "DistilBert", "Electra", "MobileBert", "ConvBert", "SqueezeBert", "MPNet"),
    "vocab.json": ("Roberta", "GPT2", "Bart", "Longformer"),
}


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


def open_tokenizer(name: str, revision: str | None, follows_case: bool = True) -> Tokenizer:
    """With `follows_case`, tokenizer_config.json's do_lower_case overrides tokenizer.json, as in transformers."""

    def options(filename: str) -> dict[str, Any]:
        path = find(name, revision, filename, optional=True)
        return read_config(path) if path else {}

    files = tokenizer_files(name, revision)
    if files[0].name in _CLASSES:
        kind = options("tokenizer_config.json").get("tokenizer_class") or options("config.json").get("tokenizer_class")
        if follows_case and kind and kind.removesuffix("Fast").removesuffix("Tokenizer") not in _CLASSES[files[0].name]:
            raise UserError(f"{files[0]} belongs to the unsupported {kind}: use a model that has a tokenizer.json")
    tokenizer = load_tokenizer(files)
    if follows_case and isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
        normalizer.lowercase = options("tokenizer_config.json").get("do_lower_case", normalizer.lowercase)
    return tokenizer


def load_tokenizer(files: list[Path]) -> Tokenizer:
    path = files[0]
    try:
        if path.name == "tokenizer.json":
            tokenizer = Tokenizer.from_file(str(path))
        elif path.name == "spm.model":
            tokenizer = _from_sentencepiece(path)
        else:
            tokenizer = _from_vocabulary(files)
    except UserError:
        raise
    except Exception as error:  # tokenizers raises the bare class
        raise UserError(f"{path} is damaged ({error}): fetch it again") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _from_vocabulary(files: list[Path]) -> Tokenizer:
    """BERT's WordPiece or RoBERTa's BPE, with the defaults of transformers."""
    path = files[0]
    stored = {file.name: read_config(file) for file in files[1:] if file.suffix == ".json"}
    options = stored.get("special_tokens_map.json", {}) | stored.get("tokenizer_config.json", {})
    tokenizer = _word_piece(path, options) if path.name == "vocab.txt" else _byte_level(path, files[1], options)

    added = {i: {"content": content} for content, i in stored.get("added_tokens.json", {}).items()}
    added |= {int(i): token for i, token in options.get("added_tokens_decoder", {}).items()}
    for i, token in sorted(added.items()):
        tokenizer.add_tokens([AddedToken(**token)])
        if tokenizer.token_to_id(token["content"]) != i:
            raise ValueError(f"the added token {token['content']} should have the id {i}")
    return tokenizer


def _word_piece(path: Path, options: dict[str, Any]) -> Tokenizer:
    special = {}
    for role in ("unk_token", "sep_token", "cls_token", "pad_token", "mask_token"):
        if token := options.get(role):
            special[role] = token["content"] if isinstance(token, dict) else token
    made = BertWordPieceTokenizer(
        str(path),
        lowercase=options.get("do_lower_case", True),
        strip_accents=options.get("strip_accents"),
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        **special,
    )
    return Tokenizer.from_str(made.to_str())


def _byte_level(path: Path, merges: Path, options: dict[str, Any]) -> Tokenizer:
    made = ByteLevelBPETokenizer(str(path), str(merges), add_prefix_space=options.get("add_prefix_space", False))
    tokenizer = Tokenizer.from_str(made.to_str())
    usual = ("<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>")
    ids = {token: i for token in usual if (i := tokenizer.token_to_id(token)) is not None}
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
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=ends)
    return tokenizer
