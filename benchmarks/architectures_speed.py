"""LTG-BERT's and GPT-2's training speed beside transformers', and what BootBERT adds."""

from dataclasses import replace

from contenders import Workload, firstwords, padded, padded_through_onednn
from machine import hardware, print_row
from race import race

from firstwords.models.linear import onednn_is_better

ALIKE = {
    "train.optimizer": "adamw",
    "data.max_length": 128,
    "data.length_schedule": [],
    "data.cut_share": 0,
}
SMALL_WIDTH = {"model.width": 384, "model.heads": 6, "model.feed_forward": 1536}


def works(recipe: str, size: str | None, changes: dict[str, int]) -> dict[str, Workload]:
    def work(unit: str, batch_size: int, steps: int) -> Workload:
        settings = {**ALIKE, **changes, "data.unit": unit}
        return Workload("mix", batch_size, steps, recipe, size, settings, unit == "block")

    return {"32 sentences": work("sentence", 32, 20), "16 full rows": work("block", 16, 10)}


def main() -> None:
    print(hardware(), end="\n\n")
    baselines = {"transformers": padded}
    if onednn_is_better():
        baselines["transformers, oneDNN"] = padded_through_onednn
    print_row(["Work", "firstwords", *baselines, "Peak MB"], header=True)
    ltg, gpt2 = works("ltg-bert", "small", {}), works("gpt2", None, SMALL_WIDTH)
    for model, batches in {"LTG-BERT small": ltg, "GPT-2, width 384": gpt2}.items():
        for batch, work in batches.items():
            makers = {**baselines, "ours": firstwords}
            timings, _ = race({name: (make, work) for name, make in makers.items()})
            ours = timings.pop("ours")
            print_row(
                [
                    f"{model}, {batch}",
                    f"{ours.speed:,.0f}",
                    *(f"{other.speed:,.0f}: {ours.ratio_to(other)}" for other in timings.values()),
                    f"{ours.megabytes:,.0f} against {timings['transformers'].megabytes:,.0f}",
                ]
            )
    plain = ltg["16 full rows"]
    same_text = {**plain.changes, "tokenizer.vocab_size": 6144}
    boot = replace(plain, recipe="boot-bert", changes=same_text)
    timings, _ = race({"ltg": (firstwords, plain), "boot": (firstwords, boot)})
    print(f"\nBootBERT's cost over LTG-BERT's: {timings['ltg'].ratio_to(timings['boot'])}")


if __name__ == "__main__":
    main()
