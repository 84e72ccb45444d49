"""XLA's CUDA compiler, aimed at an H100 that need not be there. It needs JAX's CUDA plugin."""

import functools

import jax
from jax.experimental import topologies

# An H100 SXM, as a `GpuTargetConfigProto`.
_TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  clock_rate_ghz: 1.98
  core_count: 132
  fpus_per_core: 128
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_core_limit: 2048
  threads_per_block_limit: 1024
  threads_per_warp: 32
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""


@functools.cache
def _card():
    topology = topologies.get_topology_desc(
        platform="cuda", topology="1x1x1", target_config=_TARGET
    )
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compiled(program):
    """The program as an H100 would run it. The result can be read, but not called."""
    function = jax.jit(
        lambda *arguments: jax.tree.leaves(program.function(*arguments)), out_shardings=_card()
    )
    with jax.enable_x64(program.x64):
        shapes = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=_card()), program.arguments
        )
        return function.lower(*shapes).compile()
