"""One training step on the CPU and on every GPU, where it is what exercises cuDNN.

Plain Python vouches for torch's float64 loss and gradients on the CPU, and these for the rest.
"""

from typing import Any, Dict, List, Tuple

import _reference_model as model
from _gpus import capability, select, usable_gpus
from _harness import Report, main, require
from _numbers import numbers, require_close, tensor

TOLERANCES = {"float32": 2e-3, "float16": 5e-2}
IMAGES_SEED = 99
LEARNING_RATE = 0.01
ADAM_EPSILON = 1e-12  # negligible, since old releases have it elsewhere in the formula

Tensors = Dict[str, Any]


def check(torch: Any, report: Report) -> None:
    report.step("float64 loss and gradients on cpu")
    reference = checked_reference(torch)
    report.details["loss"] = round(reference[0].item(), 6)
    train(torch, report, "cpu", "float32", reference)
    for device in usable_gpus(torch):
        report.step(f"start {device}")
        select(torch, device)
        train(torch, report, device, "float32", reference)
        if capability(torch, device) >= (6, 0):  # half precision reaches other kernels
            train(torch, report, device, "float16", reference)


def checked_reference(torch: Any) -> Tuple[Any, Tensors]:
    loss, weights = _backward(torch, "cpu", torch.float64)
    images = numbers(model.IMAGES_SHAPE, IMAGES_SEED)
    plain = {name: weight.detach().view(-1).tolist() for name, weight in weights.items()}
    expected = model.loss(images, plain)
    require(abs(loss.item() - expected) < 1e-7, f"the loss is {loss.item()}, not {expected}")
    for name, weight in weights.items():
        direction = numbers(model.SHAPES[name], seed=7)
        ahead, behind = (
            model.loss(images, {**plain, name: _moved(plain[name], direction, step)})
            for step in (1e-5, -1e-5)
        )
        expected = (ahead - behind) / 2e-5
        slope = sum(g * d for g, d in zip(weight.grad.contiguous().view(-1).tolist(), direction))
        require(abs(slope - expected) < 1e-6, f"the {name} gradient gives {slope}, not {expected}")
    return loss, {name: weight.grad for name, weight in weights.items()}


def train(
    torch: Any, report: Report, device: str, dtype: str, reference: Tuple[Any, Tensors]
) -> None:
    where, tolerance = f"in {dtype} on {device}", TOLERANCES[dtype]
    report.step(f"forward and backward pass {where}")
    loss, weights = _backward(torch, device, getattr(torch, dtype))
    loss = loss.cpu()
    if device != "cpu":
        report.gpus_used = 1
    require_close(loss, reference[0], tolerance, f"the loss {where}")
    expected = {}
    for name, weight in weights.items():
        require_close(weight.grad, reference[1][name], tolerance, f"the {name} gradient {where}")
        # What Adam's first step comes to, once its bias corrections cancel.
        gradient = weight.grad.cpu().double()
        step = LEARNING_RATE * gradient / (gradient.abs() + ADAM_EPSILON)
        expected[name] = weight.detach().cpu().double() - step
    report.step(f"optimizer step {where}")
    torch.optim.Adam(list(weights.values()), lr=LEARNING_RATE, eps=ADAM_EPSILON).step()
    for name, weight in weights.items():
        require_close(weight, expected[name], 1e-4, f"the {name} weight after a step {where}")


def _backward(torch: Any, device: str, dtype: Any) -> Tuple[Any, Tensors]:
    """As in mixed precision, weights, normalisation and loss are never below float32."""
    functional = torch.nn.functional
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    weights = {
        name: tensor(torch, shape, seed).to(device).to(wide).requires_grad_()
        for seed, (name, shape) in enumerate(model.SHAPES.items())
    }
    images = tensor(torch, model.IMAGES_SHAPE, IMAGES_SEED).to(device).to(dtype)
    pixels = functional.conv2d(images, weights["convolution"].to(dtype)).to(wide)
    running = [torch.ones(model.WIDTH).to(device).to(wide) for _ in ("mean", "variance")]
    pixels = functional.batch_norm(
        pixels, *running, weights["scale"], weights["shift"], training=True, eps=model.EPSILON
    )
    tokens = pixels.tanh().view(model.BATCH, 1, model.WIDTH, -1).transpose(2, 3)
    tokens = tokens.contiguous().to(dtype)
    queries = functional.linear(tokens, weights["query"].to(dtype))
    if hasattr(functional, "scaled_dot_product_attention"):
        attended = functional.scaled_dot_product_attention(queries, tokens, tokens)
    else:
        scores = queries @ tokens.transpose(2, 3) / model.WIDTH**0.5
        attended = functional.softmax(scores, dim=3) @ tokens
    logits = functional.linear(attended.to(wide).mean(2).squeeze(1), weights["head"])
    loss = functional.cross_entropy(logits, torch.tensor(model.LABELS).to(device))
    loss.backward()
    return loss.detach(), weights


def _moved(weights: List[float], direction: List[float], step: float) -> List[float]:
    return [weight + step * along for weight, along in zip(weights, direction)]


if __name__ == "__main__":
    main(check)
