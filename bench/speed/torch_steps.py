"""PyTorch's side of compare.py. It speaks as `gpuaccept benchmark --paced` does: one line of JSON when it is warm,
then one for each line of standard input, for which it runs a round of steps, and at the end one with its ceiling."""

import argparse
import json
import os
import resource
import sys
import time
from collections.abc import Callable

import torch
import torch_models
from torch import Tensor, nn

# PyTorch alone cannot train in FP8, so our FP8 races its bf16.
AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp8": torch.bfloat16, "fp16": torch.float16}


def make_step(shape: argparse.Namespace, compile_mode: str | None) -> tuple[Callable[[], Tensor], int]:
    """Returns a function that launches one step and gives its loss, and the number of parameters."""
    device, batch, classes = torch.device(shape.device), shape.batch_size_per_gpu, shape.num_classes
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = shape.precision != "fp32"
    if shape.accumulate > 1 or shape.recompute:
        sys.exit("PyTorch's side has neither --accumulate nor --recompute")
    net = torch_models.build(shape.model, classes, shape.size == "tiny", shape.seq_length, shape.shape)
    net = net.to(device, memory_format=torch.channels_last)
    optimiser = torch_models.optimiser_for(net)
    scaler = torch.amp.GradScaler(device.type, enabled=shape.precision == "fp16")

    def new_batch() -> tuple[Tensor, Tensor]:
        if shape.seq_length == 0:
            images = torch.empty(batch, net.image_size, net.image_size, 3, device=device).uniform_(-1, 1)
            return images.permute(0, 3, 1, 2), torch.randint(classes, (batch,), device=device)
        tokens = torch.randint(classes, (batch, shape.seq_length + 1), device=device)
        return tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()

    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device.type, AUTOCAST_TYPES.get(shape.precision), shape.precision in AUTOCAST_TYPES):
            return nn.functional.cross_entropy(net(inputs), labels)

    forward = torch.compile(loss_of, mode=compile_mode) if compile_mode else loss_of

    def step() -> Tensor:
        optimiser.zero_grad()
        loss = forward(*new_batch())
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss.detach()

    return step, sum(parameter.numel() for parameter in net.parameters())


def gemm_tflops(shape: argparse.Namespace) -> float:
    """The best of some samples of a plain square product, as in ceilings.cpp."""
    on_gpu = shape.device != "cpu"
    side, launches = (32, 1) if shape.size == "tiny" else (8192, 8) if on_gpu else (1536, 1)
    a, b, out = torch.rand(3, side, side, device=shape.device, dtype=AUTOCAST_TYPES.get(shape.precision)) * 2 - 1
    seconds = []
    for _ in range(30):
        started = time.perf_counter()
        for _ in range(launches):
            torch.mm(a, b.T, out=out)
        float(out[0, 0])  # which waits for the device
        seconds.append((time.perf_counter() - started) / launches)
    return 2 * side**3 / min(seconds[20:] if on_gpu else seconds) / 1e12


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", help="the first line that gpuaccept benchmark --paced wrote")
    parser.add_argument("--compile", metavar="MODE", help="a mode of torch.compile")
    arguments = parser.parse_args()
    shape = argparse.Namespace(**json.loads(arguments.shape))
    on_gpu = shape.device != "cpu"
    if on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = shape.gpu_uuid  # the very GPU that gpuaccept took
        shape.device = "cuda:0"
    else:
        torch.set_num_threads(shape.cpu_threads)
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports much, which is no memory of the step's
    idle_bytes = peak_resident_bytes()
    step, parameters = make_step(shape, arguments.compile)

    def run_steps(count: int) -> float:
        for _ in range(count - 1):
            step()
        return float(step())  # which waits for the device

    run_steps(max(shape.warmup_steps, 3 if arguments.compile else 2))  # its first step makes the momentum
    if on_gpu:  # cudnn.benchmark tries algorithms with huge workspaces, which a step does not need
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    print(json.dumps({"version": torch.__version__, "parameters": parameters}), flush=True)

    for _ in sys.stdin:
        started, cpu_started = time.perf_counter(), time.process_time()
        loss = run_steps(shape.steps_per_round)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        measured = {
            "step_seconds": seconds / shape.steps_per_round,
            "step_cpu_seconds": cpu_seconds / shape.steps_per_round,
            "loss": loss,
            "peak_memory_bytes": torch.cuda.max_memory_reserved() if on_gpu else peak_resident_bytes() - idle_bytes,
        }
        print(json.dumps(measured), flush=True)
    print(json.dumps({"gemm_tflops": gemm_tflops(shape)}), flush=True)


if __name__ == "__main__":
    main()
