#!/usr/bin/env python3
"""Checks the GPU kernels' compiled code: none spills or uses local memory, and those that stream use 128-bit accesses.

It reads the PTX that the build leaves in its ptx folder, and assembles it for each architecture.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# Every other kernel must both load and store vectors.
LOADS_ONLY = {"reduce_rows", "reduce_columns", "softmax_sums", "sum_chunk_squares", "write_row_means"}
LOADS_ONLY |= {"grouped_squares"}  # its sums leave as tensor cores hold them, two to a lane
STORES_ONLY = {"fill"}
# These move a few numbers a token, take operands of any strides and dtypes, or stand in for a fast path that cannot
# take the call.
SCALAR = {"interpret_steps", "run_items", "select_top", "copy_strided", "tile_bias_grad", "plain_product"}
SCALAR |= {"write_spans", "write_score_keys", "write_segment_table", "join_slot_shares", "join_tap_slices"}
SCALAR |= {"plain_grouped_product"}
SCALAR |= {"update_blocks"}  # a block's elements lie apart, and a warp's threads read neighbours

USAGE = re.compile(r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill.*\n.*Used (\d+) reg")
VECTOR = r"\.global(\.\w+)*\.(v4\.[bfu]32|v2\.[bu]64)"


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    local_bytes: int
    loads_vectors: bool
    stores_vectors: bool

    def faults(self) -> list[str]:
        family = self.name.partition("<")[0]
        checks = {
            f"uses {self.local_bytes} bytes of local memory": self.local_bytes > 0,
            "has no 128-bit load": not self.loads_vectors and family not in SCALAR | STORES_ONLY,
            "has no 128-bit store": not self.stores_vectors and family not in SCALAR | LOADS_ONLY,
        }
        return [fault for fault, found in checks.items() if found]


def run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout


def short_name(symbol: str) -> str:
    return re.sub(r"^void |\w+::", "", run("c++filt", "--no-params", symbol).strip())


def read_kernels(ptx: Path, ptxas: Path) -> tuple[str, list[Kernel]]:
    header, *entries = ptx.read_text().split(".entry ")
    architecture = header.partition(".target ")[2].split()[0]
    bodies = {entry.partition("(")[0]: entry for entry in entries}
    report = run(ptxas, "--verbose", f"--gpu-name={architecture}", "--output-file=/dev/null", ptx)
    kernels = [
        Kernel(
            name=short_name(symbol),
            registers=int(registers),
            local_bytes=max(int(stack), int(spilled)),
            loads_vectors=re.search(rf"ld{VECTOR}|cp\.async\.cg", bodies[symbol]) is not None,
            stores_vectors=re.search("st" + VECTOR, bodies[symbol]) is not None,
        )
        for symbol, stack, spilled, registers in USAGE.findall(report)
    ]
    if not kernels or len(kernels) != len(bodies):
        sys.exit(f"{ptx}: ptxas reported on {len(kernels)} of its {len(bodies)} kernels")
    return architecture, sorted(kernels, key=lambda kernel: kernel.name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvcc", type=Path, default=Path("/usr/local/cuda/bin/nvcc"), help="ptxas lies beside it")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/ptx"))
    args = parser.parse_args()
    files = sorted(args.folder.glob("*.ptx"))
    if not files:
        sys.exit(f"{args.folder}: no PTX here; build the target redco_cuda first")
    failed = False
    for ptx in files:
        architecture, kernels = read_kernels(ptx, args.nvcc.resolve().with_name("ptxas"))
        for kernel in kernels:
            faults = kernel.faults()
            failed |= bool(faults)
            print(f"{architecture} {kernel.name:48} {kernel.registers:3} registers  {'; '.join(faults) or 'ok'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
