"""BabyBERTa's training speed beside transformers' RobertaForMaskedLM, in real tokens a second."""

from contenders import Workload, firstwords, grouped_by_length, padded, padded_through_onednn
from machine import hardware, print_row
from race import Timing, race

from firstwords.models.linear import onednn_is_better
from firstwords.pretraining.recipe import read_recipe, resolve

WORKS = [
    Workload("childes", 16, 100),
    Workload("wikipedia", 16, 50),
    Workload("childes", 256, 20),
]


def useful_operations(timing: Timing) -> float:
    """Those of the weight matrices, forward and backward. Padding and attention do not count."""
    recipe = resolve(read_recipe("babyberta"))
    width, layers = recipe.model.width, recipe.model.layers
    query_key_value = 3 * width**2
    rest_of_layer = width**2 + 2 * width * recipe.model.feed_forward
    per_token = layers * query_key_value + (layers - 1) * rest_of_layer
    per_target = rest_of_layer + width**2 + width * recipe.tokenizer.vocab_size
    return 6 * (per_token * sum(timing.tokens) + per_target * timing.targets)


def main() -> None:
    print(hardware(), end="\n\n")
    baselines = {"transformers": padded, "`group_by_length`": grouped_by_length}
    if onednn_is_better():
        baselines["transformers, oneDNN"] = padded_through_onednn
    print_row(["Work", "firstwords", *baselines, "Matrix-multiply rate", "Peak MB"], header=True)
    for work in WORKS:
        makers = {**baselines, "ours": firstwords}
        timings, rate = race({name: (make, work) for name, make in makers.items()})
        ours = timings.pop("ours")
        share = useful_operations(ours) / sum(ours.seconds) / rate
        print_row(
            [
                f"{work.corpus}, {work.batch_size} sentences",
                f"{ours.speed:,.0f}",
                *(f"{other.speed:,.0f}: {ours.ratio_to(other)}" for other in timings.values()),
                f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s",
                f"{ours.megabytes:,.0f} against {timings['transformers'].megabytes:,.0f}",
            ]
        )


if __name__ == "__main__":
    main()
