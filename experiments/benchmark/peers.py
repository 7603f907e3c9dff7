"""The fastest peers that we could build on `transformers`.

best       fused AdamW, batches of like length, and those of our tricks that need no change to the model
compiled   for a GPU: the same with widths in multiples of 32, under torch.compile(mode="reduce-overhead")
captured   for a GPU: the same widths, with the whole step recorded as a CUDA graph
"""

import copy
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from benchmark.contenders import LAMBDA, PROMPTS, RATE, Setup, Turn, Work
from nflkit.encoder import Tokens
from nflkit.nfl import constrained_weights, output_penalty
from nflkit.speed import FastDropout, GraphedStep, ReorderedWeights


class Padded(NamedTuple):
    ids: Tensor
    mask: Tensor


def peer(task: str, setup: Setup, name: str) -> Work:
    runtime = setup.runtime
    training = task not in ("predict", "vocabulary")
    on_cpu = runtime.device.type == "cpu"
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    frozen_type = torch.bfloat16 if runtime.bf16 else torch.float32
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        setup.model,
        attn_implementation="eager" if on_cpu and (training or runtime.bf16) else "sdpa",
        use_kernels=False,  # on a GPU, transformers would download kernels from the Hub and run them
        dtype=torch.float32 if training else frozen_type,
    ).to(runtime.device)
    encoder, pad = model.base_model, model.config.pad_token_id
    frozen = copy.deepcopy(encoder).to(frozen_type).requires_grad_(False) if task == "nfl-co" else None
    initial = {weight: weight.detach().clone() for weight in constrained_weights(encoder) if task == "nfl-cp"}
    if task == "nfl-pt":
        import peft

        model = peft.get_peft_model(model, peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=PROMPTS))
    model = runtime.place(model).train(training)
    for module in filter(None, (encoder, frozen) if name == "compiled" else ()):
        module.compile(mode="reduce-overhead", dynamic=False)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, RATE, weight_decay=0.0, fused=True)
    if not training:
        model.requires_grad_(False)
    dropout = FastDropout([0]) if on_cpu else nullcontext()

    def padded(texts: list[Tokens]) -> Padded:
        ids = nn.utils.rnn.pad_sequence([torch.from_numpy(t).long() for t in texts], True, padding_value=pad)
        ids = ids if name == "best" or task == "vocabulary" else F.pad(ids, (0, -ids.shape[1] % 32), value=pad)
        return runtime.send(Padded(ids, (ids != pad).long()))

    def step(inputs: Padded, labels: tuple[Tensor]) -> Tensor:
        with torch.autocast(runtime.device.type, torch.bfloat16, runtime.bf16, cache_enabled=False), dropout:
            output = model(inputs.ids, inputs.mask, labels=labels[0], output_hidden_states=frozen is not None)
        loss = output.loss
        if frozen is not None:
            before = frozen(inputs.ids, inputs.mask).last_hidden_state
            loss = loss + LAMBDA * output_penalty(output.hidden_states[-1], before, inputs.mask).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        for weight, start in initial.items():
            assert weight.grad is not None
            weight.grad.add_(weight.detach() - start, alpha=2 * LAMBDA)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    take_step: Any = GraphedStep(step, optimizer, runtime) if name == "captured" else step

    def work(texts: list[Tokens]) -> Tensor:
        if name == "compiled":
            torch.compiler.cudagraph_mark_step_begin()
        if training:
            optimizer.param_groups[0]["lr"] = RATE
            return take_step(padded(texts), (runtime.send(torch.tensor([len(text) % 2 for text in texts])),))
        with torch.inference_mode():
            return model(*padded(texts)).logits if task == "predict" else encoder(padded(texts).ids)[0][:, 1]

    def take_turn(turn: Turn) -> list[Tensor]:
        with ReorderedWeights() if runtime.reorders_weights else nullcontext():
            return [work(batch) for batch in turn]

    return take_turn
