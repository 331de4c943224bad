"""Trains, scores and fine-tunes on a device that has a CPU's arithmetic and a GPU's refusals.

PyTorch cannot forget a device once it is registered, so this runs as a script. Its arguments are
a folder to write in, a corpus and a suite.
"""

import sys
from pathlib import Path

import pytest
import torch
from labelled import write_task
from tiny import train_tiny
from torch.utils import _pytree, backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

import firstwords
from firstwords.evaluation.generation import Sampler
from firstwords.evaluation.scoring.batched import BatchedScorer
from firstwords.training import device as devices

NAME = "pretend"
VARIANTS = [
    "lstm",
    "roberta",
    "elc-base",
    "gpt-bert",
    "boot-bert",
    "opt-alibi",
    "llama",
    "sprint-windowed",
    "t5",
]
TASKS = [
    ("classify", {}),
    ("classify", {"task.kind": "babylm-classify"}),
    ("tag", {}),
    ("qa", {}),
    ("srl", {}),
    *((kind, {"task.head": "tuned"}) for kind in ("classify", "tag", "qa", "srl")),
]
aten = torch.ops.aten


class DeviceTensor(torch.Tensor):
    """It claims to be on the device, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        where = {"device": f"{NAME}:0", "dtype": host.dtype}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), **where
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run_operator(operator, args, kwargs or {})

    def tolist(self):
        return self.host.tolist()

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    data = property(torch.Tensor.detach, lambda self, new: setattr(self, "host", new.host))


def is_allowed_from_host(tensor, operator, args):
    """As on CUDA: a copy, a scalar that is only read, or an index into a tensor on the device."""
    is_index = "index" in operator.__name__ and len(args) > 1 and isinstance(args[1], list)
    if is_index and isinstance(args[0], DeviceTensor) and any(tensor is i for i in args[1]):
        return True
    is_written = operator._schema.is_mutable and tensor is args[0]
    return operator is aten.copy_.default or not (tensor.ndim or is_written)


def run_operator(operator, args, kwargs):
    tensors = list(filter(torch.is_tensor, _pytree.tree_leaves((args, kwargs))))
    on_device = [tensor for tensor in tensors if isinstance(tensor, DeviceTensor)]
    target = kwargs["device"].type if kwargs.get("device") else NAME if on_device else "cpu"
    if not on_device and target == "cpu":
        return operator(*args, **kwargs)
    for tensor in tensors if on_device else ():
        if not (isinstance(tensor, DeviceTensor) or is_allowed_from_host(tensor, operator, args)):
            raise RuntimeError(f"{operator} was given tensors on two devices")
    if any(tensor.dtype == torch.float64 for tensor in on_device):
        raise TypeError(f"{operator} was given float64, which MPS does not have")

    kwargs = kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {})
    args, kwargs = _pytree.tree_map_only(DeviceTensor, lambda t: t.host, (args, kwargs))
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, True):
        result = operator(*args, **kwargs)
    written = {id(getattr(t, "host", t)): t for t in tensors if operator._schema.is_mutable}
    if target == "cpu":
        return result
    return _pytree.tree_map_only(
        torch.Tensor, lambda t: written[id(t)] if id(t) in written else DeviceTensor(t), result
    )


class OnDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run_operator(operator, args, kwargs or {})


def use_pretend_device():
    backend_registration._setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    devices.CHUNK_SIZES[NAME] = devices.CHUNK_SIZES["cuda"]
    real = devices.choose_device
    for module in [m for name, m in sys.modules.items() if name.startswith("firstwords.")]:
        if getattr(module, "choose_device", None) is real:
            module.choose_device = lambda name=None: torch.device(name or NAME)
    # Inference mode and `Module.to` do not take subclasses of Tensor as they are.
    BatchedScorer.logprobs = torch.no_grad()(BatchedScorer.logprobs.__wrapped__)
    Sampler._draw = torch.no_grad()(Sampler._draw.__wrapped__)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)


def plain_lstm(lstm, x):
    """Off the CPU, PyTorch's own LSTM calls a fused kernel, which this device lacks."""
    state = cell = x.new_zeros(len(x), lstm.hidden_size)
    states = []
    for column in x.unbind(1):
        gates = column @ lstm.weight_ih_l0.T + state @ lstm.weight_hh_l0.T
        enter, forget, new, leave = (gates + lstm.bias_ih_l0 + lstm.bias_hh_l0).chunk(4, 1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
        states.append(state := leave.sigmoid() * cell.tanh())
    return torch.stack(states, 1), None


def main(folder, corpus, suite):
    verbs = firstwords.train, firstwords.evaluate, firstwords.finetune
    assert all(verbs)  # they are imported on first use
    from firstwords.api import pages

    pages.refresh_page = lambda folder: None
    torch.nn.LSTM.forward = plain_lstm
    # That kernel's weak references would keep this device from swapping the weights.
    torch.nn.LSTM._init_flat_weights = lambda lstm: None
    use_pretend_device()
    with OnDevice():
        with pytest.raises(RuntimeError, match="two devices"):
            torch.ones(2, device=NAME) + torch.ones(2)
        for variant in VARIANTS:
            run = train_tiny(corpus, folder / variant, variant, steps=2, max_words=2000).run
            assert f'"device": "{NAME}"' in (run / "run.json").read_text()
            there, here = (
                firstwords.evaluate(
                    run, suite, limit=1, device=each, out=folder / f"{variant}-{each}"
                ).results[0]
                for each in (NAME, "cpu")
            )
            assert [row["good_logprob"] for row in there.rows] == pytest.approx(
                [row["good_logprob"] for row in here.rows], abs=1e-4
            )
        for number, (kind, changes) in enumerate(TASKS):
            file, out = write_task(folder, kind, 12, 0), folder / f"tuned-{number}"
            firstwords.finetune(folder / "roberta", kind, out, train=file, epochs=1, set=changes)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
