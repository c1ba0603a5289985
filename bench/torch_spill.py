#!/usr/bin/env python3
"""Runs a few deterministic steps for oversubscription.py, and then holds its memory until its input ends."""

import argparse
import os
import statistics
import sys
from typing import Any

import torch

from workloads import Step, milliseconds, resnet50_train_b64

STEPS = 8


class Stopwatch:
    """Times each pass through consecutive layers, on the device."""

    def __init__(self) -> None:
        self.bytes = 0
        self._events: list[Any] = []

    def watch(self, layers: Any) -> None:
        self.bytes = sum(weights.nbytes for weights in layers.parameters())
        layers[0].register_forward_pre_hook(self._record)
        layers[-1].register_forward_hook(self._record)

    def seconds(self) -> float:
        passes = zip(self._events[::2], self._events[1::2], strict=True)
        return float(statistics.median(start.elapsed_time(end) for start, end in passes)) / 1e3

    def _record(self, *_: object) -> None:
        self._events.append(torch.cuda.Event(enable_timing=True))
        self._events[-1].record()


def decoding(device: str, last_half: Stopwatch) -> Step:
    """A step is one token, which reads each of 7 GB of weights once."""
    from transformers import LlamaConfig, LlamaForCausalLM

    # cuDNN's attention builds a plan for each new length, which would be timed as if it were reading.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=16)).eval()
    last_half.watch(model.model.layers[8:])
    latest, past = torch.randint(30000, (1, 8)).to(device), None

    def step() -> float:
        nonlocal latest, past
        with torch.inference_mode():
            output = model(latest, past_key_values=past, use_cache=True)
            latest, past = output.logits[:, -1:].argmax(-1), output.past_key_values
            return float(output.logits[0, -1].float().sum().item())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["training", "decoding"])
    options = parser.parse_args()
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.manual_seed(0)
    last_half = Stopwatch()
    step = decoding("cuda", last_half) if options.name == "decoding" else resnet50_train_b64("cuda")
    results = [step()]
    times = [milliseconds(lambda: results.append(step())) for _ in range(STEPS)]
    print("results", *results)
    print("seconds", statistics.median(times) / 1e3)
    print("peak", torch.cuda.max_memory_reserved())
    if last_half.bytes:
        print("last_half", last_half.bytes, last_half.seconds())
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
