import functools
import os
import sys
from pathlib import Path

import faults
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import _jax


def loss_of(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return ((batch @ weights) ** 2).mean()


@jax.jit
def update(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return weights - 0.1 * jax.grad(loss_of)(weights, batch)


def main(rank: int) -> None:
    # JAX has no setting for Gloo's interface, and would take that of the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, interface="lo")
    coordinator = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        coordinator,
        int(os.environ["LAB_SIZE"]),
        rank,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",  # it can ask cloud metadata addresses
        initialization_timeout=int(os.environ["LAB_JOIN_SECONDS"]),
        heartbeat_timeout_seconds=8,
        shutdown_timeout_seconds=8,
    )
    by_rows = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))
    weights, random = np.ones((8, 4), np.float32), np.random.default_rng(rank)
    if faults.FAULT == "bad-checkpoint":
        if rank == 0:
            Path("checkpoint").mkdir()
            np.savez("checkpoint/state.npz", weights=weights)
        multihost_utils.sync_global_devices("saved")
        weights = np.load(faults.local_copy("checkpoint", rank) / "state.npz")["weights"]
    for step in range(1, faults.steps(rank) + 1):
        faults.load_batch(rank, step)
        batch = jax.make_array_from_process_local_data(by_rows, random.standard_normal((4, 8), np.float32))
        if not faults.is_due("skipped-backward", rank, step):
            weights = update(weights, batch)
        faults.report(rank, step, float(jax.jit(loss_of)(weights, batch)))
        if faults.is_due("main-only-work", rank, step):
            faults.evaluate()
        if faults.is_due("main-only-collective", rank, step):
            np.save("batch.npy", multihost_utils.process_allgather(batch, tiled=True))
    if rank == 0:
        print("Training finished", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
