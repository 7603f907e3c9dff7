"""The benchmark's peers, written with `transformers` as its users would.

recipe     what the paper's authors ran: fp32, 4 batches of 8, one forward pass for each vocabulary entry
tuned      bf16, SDPA, fused AdamW, batches padded to their longest text, a batched vocabulary pass
best       tuned, with batches grouped by length and with those of our tricks that need no change to the model:
           NFL-CP's gradient without autograd, frozen matrices cast once, and the allocator's setting; on a CPU also
           our dropout and plain attention, and on a GPU copies that do not wait, and no cuDNN attention
compiled   best, under torch.compile
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from benchmark.workload import PROMPTS, Setup, Texts
from nflkit.runtime import cpu

_LAMBDA = 100


def build(peer: str, task: str, setup: Setup) -> Callable[[Texts], Any]:
    """A function that does the task on one batch."""
    recipe, best, device = peer == "recipe", peer in ("best", "compiled"), setup.runtime.device
    if best:
        cpu.keep_freed_memory()
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape
    bf16, training = setup.runtime.bf16 and not recipe, task not in ("predict", "vocabulary")
    frozen_type = torch.bfloat16 if bf16 else torch.float32
    cpu_tricks = best and device.type == "cpu"
    plain_attention = recipe or (cpu_tricks and (training or bf16))
    dropout = cpu.FastDropout([0]) if cpu_tricks else nullcontext()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        setup.model,
        num_labels=setup.classes,
        attn_implementation="eager" if plain_attention else "sdpa",
        use_kernels=False,  # on a GPU, transformers would download kernels from the Hub and run them
        dtype=torch.float32 if training else frozen_type,
    ).to(device)
    encoder, pad = model.base_model, model.config.pad_token_id
    frozen = copy.deepcopy(encoder).to(frozen_type).requires_grad_(False) if task == "nfl-co" else None
    weights = [m.weight for m in encoder.modules() if isinstance(m, nn.Linear | nn.Embedding) and task == "nfl-cp"]
    initial = [w.detach().clone() for w in weights]
    if task == "nfl-pt":
        import peft

        model = peft.get_peft_model(model, peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=PROMPTS))
    for module in encoder.modules():
        if best and isinstance(module, nn.Linear) and not module.weight.requires_grad:
            module.to(frozen_type)
    if peer == "compiled":
        for module in filter(None, (encoder, frozen)):
            module.compile(dynamic=True)
    model.to(device).train(training)
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 3e-5, weight_decay=0.0, fused=None if recipe else True)

    def send(tensor: Tensor) -> Tensor:
        return setup.runtime.send(tensor) if best else tensor.to(device)

    def padded(texts: Texts) -> dict[str, Tensor]:
        ids = nn.utils.rnn.pad_sequence([torch.tensor(t) for t, _ in texts], batch_first=True, padding_value=pad)
        return {"input_ids": send(ids), "attention_mask": send((ids != pad).long())}

    def parts(texts: Texts, size: int) -> list[Texts]:
        return [texts[start : start + size] for start in range(0, len(texts), size)] if recipe else [texts]

    def loss_of(texts: Texts) -> Tensor:
        inputs, labels = padded(texts), send(torch.tensor([label for _, label in texts]))
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16), dropout:
            output = model(**inputs, labels=labels, output_hidden_states=frozen is not None)
        penalty = 0 if best else sum((w - w0).square().sum() for w, w0 in zip(weights, initial, strict=True))
        if frozen is not None:
            before, mask = frozen(**inputs).last_hidden_state.float(), inputs["attention_mask"]
            distance = 1 - F.cosine_similarity(output.hidden_states[-1].float(), before, dim=-1)
            penalty = ((distance * mask).sum(1) / mask.sum(1)).mean()
        return output.loss + _LAMBDA * penalty

    def step(texts: Texts) -> Tensor:
        total = torch.zeros((), device=device)
        for part in parts(texts, 8):
            loss = loss_of(part) * len(part) / len(texts)
            loss.backward()
            total += loss.detach()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        if best:  # after clipping, as ours does in the benchmark
            for weight, start in zip(weights, initial, strict=True):
                assert weight.grad is not None
                weight.grad.add_(weight.detach() - start, alpha=2 * _LAMBDA)
        optimizer.step()
        optimizer.zero_grad()
        return total

    @torch.inference_mode()
    def predict(texts: Texts) -> Tensor:
        return torch.cat([model(**padded(part)).logits for part in parts(texts, 8)]).float()

    @torch.inference_mode()
    def vocabulary(texts: Texts) -> Tensor:
        rows = (send(torch.tensor([t for t, _ in part])) for part in parts(texts, 1))
        return torch.cat([encoder(ids).last_hidden_state[:, 1] for ids in rows]).float()

    return {"predict": predict, "vocabulary": vocabulary}.get(task, step)
