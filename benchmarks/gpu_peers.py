"""What lrjax is compared with on a GPU: PyTorch, scikit-learn's array API, and a plain JAX loop.

PyTorch is imported locally because it may be missing. A fit ends by bringing its coefficients to
the host, which waits for the device.
"""

import contextlib
import time
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.utils import get_tags

from benchmarks.machine import timed
from benchmarks.problem import TARGET_GAP

# Bounds on the gradient, which float32 does not resolve below the last.
_TOLERANCE_GRID = [float(f"{digit}e-{power}") for power in range(2, 8) for digit in (3, 1)]
_MAX_ITERATIONS = 500
_PROBE_HISTORY_SIZE = 100


def _get_tensors(workload):
    """Views of the workload's arrays, on their device."""
    import torch

    if workload.X.device.platform != "cpu" and not torch.cuda.is_available():
        raise ModuleNotFoundError(name="a CUDA build of torch")
    return torch.from_dlpack(workload.X), torch.from_dlpack(workload.y)


def _copy_to_host(*tensors):
    return [tensor.detach().cpu().numpy().squeeze() for tensor in tensors]


def fit_scikit_learn(X, y, strength, tol, solver):
    options = {"alpha": strength * len(y), "tol": tol, "max_iter": _MAX_ITERATIONS}
    with config_context(array_api_dispatch=True), warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(solver=solver, **options).fit(X, y)
    return _copy_to_host(model.coef_, model.intercept_)


def _minimize_in_torch(X, compute_loss, strength, shape, should_stop=None, **options):
    """L-BFGS from zero, until its own tolerance or until `should_stop(value)`."""
    import torch

    coef = X.new_zeros((X.shape[1], *shape), requires_grad=True)
    intercept = X.new_zeros(shape, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [coef, intercept], tolerance_change=1e-12, line_search_fn="strong_wolfe", **options
    )

    def evaluate():
        optimizer.zero_grad()
        scores = torch.addmm(intercept, X, coef) if shape else X @ coef + intercept
        value = compute_loss(scores) + strength * coef.square().sum() / 2
        if should_stop is not None and should_stop(value.item()):
            raise StopIteration
        value.backward()
        return value.detach()

    with contextlib.suppress(StopIteration):
        optimizer.step(evaluate)
    return _copy_to_host(coef, intercept)


def fit_torch_binary(X, y, strength, tol, history_size):
    from torch.nn.functional import binary_cross_entropy_with_logits

    options = {"max_iter": _MAX_ITERATIONS, "tolerance_grad": tol, "history_size": history_size}
    compute_loss = partial(binary_cross_entropy_with_logits, target=y)
    return _minimize_in_torch(X, compute_loss, strength, (), **options)


def get_binary_peers():
    """Which of scikit-learn's solvers take tensors depends on its version."""
    solvers = "lbfgs", "newton-cg", "newton-cholesky"
    return {
        f"scikit-learn {solver}": partial(fit_scikit_learn, solver=solver)
        for solver in solvers
        if get_tags(LogisticRegression(solver=solver)).array_api_support
    } | {
        f"PyTorch L-BFGS, history {size}": partial(fit_torch_binary, history_size=size)
        for size in (10, 100)
    }


def time_at_largest_tolerance(peer, workload):
    """Its time to the target gap or, if float32 stops it short, to within twice its least gap."""
    fit, gaps = partial(peer, *_get_tensors(workload), workload.strength), {}
    for tol in _TOLERANCE_GRID:
        gaps[tol] = workload.compute_gap(*fit(tol))
        if gaps[tol] <= TARGET_GAP:
            break
    else:
        tol = next(tol for tol, gap in gaps.items() if gap <= 2 * np.nanmin([*gaps.values()]))
    _, warm, params = timed(partial(fit, tol), 2)
    return {"warm_seconds": warm, "tol": tol, "gap": workload.compute_gap(*params)}


def time_torch_probe(workload, target_gap, timeout):
    """PyTorch's L-BFGS with TF32 products, stopped as soon as its value is within the gap."""
    import torch

    X, y = _get_tensors(workload)
    compute_loss = partial(torch.nn.functional.cross_entropy, target=y.long())
    fit = partial(
        _minimize_in_torch,
        X,
        compute_loss,
        workload.strength,
        (workload.objective.model.n_classes,),
        tolerance_grad=0,
        history_size=_PROBE_HISTORY_SIZE,
    )
    target_value, values = workload.optimum * (1 + target_gap), []

    def should_stop(value):
        values.append(value)
        return value <= target_value or time.perf_counter() - start_time > timeout

    torch.set_float32_matmul_precision("high")
    try:
        fit(max_iter=2)  # loads the kernels
        start_time = time.perf_counter()
        params = fit(should_stop, max_iter=100_000)
        seconds = time.perf_counter() - start_time
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.cuda.empty_cache()
    return {"warm_seconds": seconds, "gap": workload.compute_gap(*params), "steps": len(values)}


@partial(jax.jit, static_argnames=("optimizer", "batch_size", "epochs", "unroll"))
def train_by_scan(X, y, strength, optimizer, batch_size, epochs, unroll=1):
    """The loop that a JAX user would write. It shuffles X once an epoch, and records nothing."""

    def compute_objective(params, X, y):
        coef, intercept = params
        loss = optax.sigmoid_binary_cross_entropy(X @ coef + intercept, y).mean()
        return loss + strength * (coef**2).sum() / 2

    def step(carry, batch):
        params, state = carry
        updates, state = optimizer.update(jax.grad(compute_objective)(params, *batch), state)
        return (optax.apply_updates(params, updates), state), None

    def run_epoch(carry, key):
        order = jax.random.permutation(key, len(y))[: len(y) // batch_size * batch_size]
        order = order.reshape(-1, batch_size)
        return jax.lax.scan(step, carry, (X[order], y[order]), unroll=unroll)

    params = jnp.zeros(X.shape[1]), jnp.zeros(())
    keys = jax.random.split(jax.random.key(0), epochs)
    return jax.lax.scan(run_epoch, (params, optimizer.init(params)), keys)[0][0]
