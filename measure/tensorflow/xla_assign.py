"""Compiles the programs of xla_lower.py with XLA's GPU compiler, which needs no GPU, and fills in xla.csv.

Needs a venv of its own, from xla_requirements.txt. Without a card nothing is autotuned, so convolutions ask for no
workspace. Beside each program it leaves the fused and scheduled form, which shows what is stored and why.
"""

import argparse
import csv
import multiprocessing
import os
import re
import shutil
import tempfile
from pathlib import Path

from runs import program_name

FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false --xla_dump_hlo_as_text"
RTX_3090 = """platform_name: "CUDA" device_description_str: "NVIDIA GeForce RTX 3090"
dnn_version_info { major: 9 minor: 10 } runtime_version { major: 13 }
gpu_device_info {
  cuda_compute_capability { major: 8 minor: 6 } device_memory_size: %d
  core_count: 82 fpus_per_core: 128 clock_rate_ghz: 1.695 memory_bandwidth: 936000000000 l2_cache_size: 6291456
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 1536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 101376 shared_memory_per_core: 102400
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}"""
# So much that the compiler never rematerializes to fit.
TERABYTE = 10**12


def compile_for(program: Path, card_bytes: int, dumps: Path) -> None:
    os.environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", TF_CPP_MIN_LOG_LEVEL="3")
    os.environ["XLA_FLAGS"] = f"{FLAGS} --xla_dump_to={dumps} {os.getenv('XLA_FLAGS', '')}"
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client
    from jax.experimental import topologies

    card = topologies.get_topology_desc("card", "cuda", target_config=RTX_3090 % card_bytes, topology="1x1x1")
    device, module = card.devices[0], mlir.ir.Module.parse(program.read_text(), mlir.make_ir_context())
    options = compiler.get_compile_options(num_replicas=1, num_partitions=1)
    device.client.compile(module, xla_client.DeviceList((device,)), options, [])


def assign(program: Path, card_bytes: int) -> str:
    """The compiler's buffer assignment. It is stopped there, as making machine code takes most of its time."""
    with tempfile.TemporaryDirectory() as folder:
        dumps = Path(folder)
        compiler = multiprocessing.Process(target=compile_for, args=(program, card_bytes, dumps))
        compiler.start()
        while compiler.is_alive() and not any(dumps.glob("*-memory-usage-report.txt")):
            compiler.join(0.2)
        compiler.kill()
        compiler.join()
        stem = program.stem if card_bytes == TERABYTE else f"{program.stem}-{card_bytes}"
        for dump, suffix in (("*after_optimizations.txt", "hlo"), ("*-buffer-assignment.txt", "buffers")):
            kept = shutil.copy(next(dumps.glob(dump)), program.with_name(f"{stem}.{suffix}"))
        return Path(kept).read_text()


def totals(assignment: str) -> dict[str, int]:
    """The variables and the batch, the results that need new buffers, and the one block of temporaries."""
    parts = {"parameter": "arguments", "maybe-live-out": "results", "preallocated-temp": "block"}
    sums = dict.fromkeys(parts.values(), 0)
    for size, traits in re.findall(r"^allocation \d+: size (\d+)(.*)", assignment, re.MULTILINE):
        if part := next((part for trait, part in parts.items() if trait in traits), None):
            sums[part] += int(size)
    return sums


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the rows that have no figures are compiled, for their `card_bytes`")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    rows = list(csv.DictReader(args.table.read_text().splitlines()))
    for row in rows:
        program = args.folder / f"{program_name(row['model'], row['flags'])}.mlir"
        if row["block"] or not program.exists():
            continue
        row |= totals(assign(program, int(row.get("card_bytes") or TERABYTE)))
        print(*row.values(), flush=True)
        with args.table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
