"""Data-parallel training that saves at an interval and on SIGTERM, and goes on from there. Start it with torchrun."""

import argparse
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from reporting import report_checkpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--job", help="the Job on which to report each checkpoint")
parser.add_argument("--checkpoint", type=Path, required=True, help="a file that all nodes can read")
parser.add_argument("--interval", type=lambda text: float(text.removesuffix("s")), required=True, help="such as 1800s")
parser.add_argument("--steps", type=int, default=10_000_000)
options = parser.parse_args()

# The handler only takes note, since a checkpoint from the middle of a step would be inconsistent.
told_to_stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).to(device))
optimizer = torch.optim.AdamW(model.parameters())

step = 0
if options.checkpoint.exists():
    state = torch.load(options.checkpoint, map_location=device, weights_only=True)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    step = state["step"]


def save() -> None:
    """By way of another file, so that a node which fails meanwhile leaves the last checkpoint whole."""
    draft = options.checkpoint.with_suffix(".partial")
    with draft.open("wb") as file:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(options.checkpoint)
    print(f"Saved step {step}", flush=True)
    if options.job:
        report_checkpoint(options.job)


if dist.get_rank() == 0:
    print(f"Starting at step {step}", flush=True)
next_save, must_stop = time.monotonic() + options.interval, False
while step < options.steps and not must_stop:
    inputs = torch.randn(256, 64, device=device)
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1

    # Signals and clocks differ between ranks. All must act at one step, or some would wait for ever.
    votes = torch.tensor([told_to_stop.is_set(), time.monotonic() >= next_save], dtype=torch.int32, device=device)
    dist.all_reduce(votes, dist.ReduceOp.MAX)
    must_stop, is_due = votes.tolist()
    if must_stop or is_due or step == options.steps:
        if dist.get_rank() == 0:
            save()
        dist.barrier()
        next_save = time.monotonic() + options.interval

dist.destroy_process_group()
sys.exit(0 if step >= options.steps else 128 + signal.SIGTERM)  # 0 would tell the Job that the work is done
