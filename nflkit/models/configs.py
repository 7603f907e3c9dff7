"""The encoders that we can train, and the reading of their config.json."""

from typing import Any

from nflkit.encoder import Config
from nflkit.errors import UserError
from nflkit.models.deberta import DebertaConfig
from nflkit.models.modernbert import ModernBertConfig

# {config.json's model_type: the network}
KINDS = {"roberta": "roberta", "xlm-roberta": "roberta", "bert": "bert", "deberta-v2": "deberta"}
KINDS |= {"modernbert": "modernbert"}
# {a supported model: the model types that it is nearest to}. Every other type, such as a decoder's, gets ModernBERT.
_NEAREST = {
    "google-bert/bert-base-uncased": "bert distilbert albert electra mobilebert convbert squeezebert ernie",
    "FacebookAI/roberta-base": "roberta roberta-prelayernorm mpnet bart gpt2 t5 xlnet data2vec-text",
    "FacebookAI/xlm-roberta-base": "xlm-roberta xlm-roberta-xl camembert xlm flaubert rembert xmod mt5 mbart eurobert",
    "microsoft/deberta-v3-base": "deberta deberta-v2",
}
# The variants that our encoders compute: {key: (its default in transformers, the value we need)}
_REQUIRED_OF_BERT: dict[str, tuple[Any, Any]] = {
    "hidden_act": ("gelu", "gelu"),
    "position_embedding_type": ("absolute", "absolute"),
    "is_decoder": (False, False),
}
_REQUIRED_OF_DEBERTA: dict[str, tuple[Any, Any]] = _REQUIRED_OF_BERT | {
    "relative_attention": (False, True),
    "share_att_key": (False, True),
    "norm_rel_ebd": ("none", "layer_norm"),
    "position_biased_input": (True, False),
    "type_vocab_size": (0, 0),
    "conv_kernel_size": (0, 0),
}
_REQUIRED_OF_MODERNBERT: dict[str, tuple[Any, Any]] = {
    "hidden_activation": ("gelu", "gelu"),
    "attention_bias": (False, False),
    "mlp_bias": (False, False),
    "norm_bias": (False, False),
    "rope_scaling": (None, None),
}


def encoder_config(name: str, hub: dict[str, Any]) -> Config:
    """Our Config for the content of a config.json."""
    kind = KINDS.get(hub.get("model_type", ""))
    if kind is None:
        raise _unsupported(name, hub, "model_type", hub.get("model_type"))
    required = {"deberta": _REQUIRED_OF_DEBERTA, "modernbert": _REQUIRED_OF_MODERNBERT}.get(kind, _REQUIRED_OF_BERT)
    for key, (default, needed) in required.items():
        if hub.get(key, default) != needed:
            raise _unsupported(name, hub, key, hub.get(key, default))
    config = Config.from_hub({"layer_norm_eps": 1e-7} | hub if kind == "deberta" else hub)
    if kind == "deberta":
        return _deberta(name, hub, config)
    return _modernbert(name, hub, config) if kind == "modernbert" else config


def _deberta(name: str, hub: dict[str, Any], config: Config) -> DebertaConfig:
    terms = hub.get("pos_att_type") or []
    if set(terms.split("|") if isinstance(terms, str) else terms) != {"p2c", "c2p"}:
        raise _unsupported(name, hub, "pos_att_type", terms)
    if hub.get("position_buckets", -1) < 2:
        raise _unsupported(name, hub, "position_buckets", hub.get("position_buckets", -1))
    reach = hub.get("max_relative_positions", -1)
    max_distance = reach if reach > 0 else config.max_length
    return DebertaConfig(**vars(config), buckets=hub["position_buckets"], max_distance=max_distance)


def _modernbert(name: str, hub: dict[str, Any], config: Config) -> ModernBertConfig:
    """Version 5 of transformers writes layer_types and rope_parameters in place of the keys of version 4."""
    is_local = [i % hub.get("global_attn_every_n_layers", 3) > 0 for i in range(config.layers)]
    if hub.get("layer_types"):
        is_local = [kind == "sliding_attention" for kind in hub["layer_types"]]
    if len(is_local) != config.layers:
        raise ValueError("layer_types needs one entry for each layer")
    thetas = {
        "full_attention": hub.get("global_rope_theta", 16e4),
        "sliding_attention": hub.get("local_rope_theta", 1e4),
    }
    for kind, rope in (hub.get("rope_parameters") or {}).items():
        if rope.get("rope_type", "default") != "default":
            raise _unsupported(name, hub, "rope_type", rope["rope_type"])
        thetas[kind] = rope.get("rope_theta", thetas[kind])
    pooling = hub.get("classifier_pooling", "cls")
    if pooling not in ("cls", "mean"):
        raise _unsupported(name, hub, "classifier_pooling", pooling)
    return ModernBertConfig(
        **vars(config) | {"eps": hub.get("norm_eps", 1e-5), "token_types": 0},
        is_local=tuple(is_local),
        reach=hub.get("local_attention", 128) // 2,
        global_theta=thetas["full_attention"],
        local_theta=thetas["sliding_attention"] or thetas["full_attention"],  # version 4 allows a null
        pooling=pooling,
    )


def _unsupported(name: str, hub: dict[str, Any], key: str, value: object) -> UserError:
    near = [model for model, types in _NEAREST.items() if hub.get("model_type") in types.split()]
    nearest = near[0] if near else "answerdotai/ModernBERT-base"
    return UserError(f"{name} has the unsupported {key} {value}: the nearest supported encoder is --model {nearest}")
