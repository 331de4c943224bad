"""Where a step of the default recipe spends its time, on one core, by PyTorch's profiler."""

import sys

import torch
from laptop_choices import stepping
from machine import hardware, print_row

UNTIMED_STEPS, STEPS = 10, 50
# Operators that do not call each other. Each counts with its backward pass.
PARTS = {
    "The linear layers' and the head's products, with their rounding": ["_Int16Linear", "_Linear"],
    "Attention": ["_Attend"],
    "Muon": ["Optimizer.step#Muon.step"],
    "Norms, token shift and squared ReLU": ["_NormalizeAndShift", "_SquaredRelu"],
    "Embeddings, with their spelling": ["_SpelledEmbedding"],
    "The sampled softmax": ["_SampledCrossEntropy"],
}


def main() -> None:
    print(hardware(), end="\n\n")
    step = stepping({})
    for number in range(UNTIMED_STEPS):
        step(number)
    with torch.profiler.profile() as profile:
        whole = sum(step(UNTIMED_STEPS + number) for number in range(STEPS))
    seconds = {event.key: event.cpu_time_total / 1e6 for event in profile.key_averages()}
    shares = {}
    for part, names in PARTS.items():
        if not (ran := seconds.keys() & names):
            sys.exit(f"None of {', '.join(names)} runs on this CPU, so the parts are not known.")
        spent = sum(seconds[name] + seconds.get(f"{name}Backward", 0) for name in ran)
        shares[part] = spent / whole
    shares["All else: the tables' updates, packing and Python"] = 1 - sum(shares.values())
    print_row([f"A step of {1000 * whole / STEPS:.0f} ms", "Share"], header=True)
    for part, share in shares.items():
        print_row([part, f"{share:.0%}"])


if __name__ == "__main__":
    main()
