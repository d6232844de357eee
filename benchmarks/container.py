"""A fresh container beside the native command, on one head and one thread; and what each CPU target costs.

python -m benchmarks.container IMAGE.sif ../shared/data/ds000011 01 [--targets]

`scripts/check_image.sh` builds the image. `--targets` compiles all kernels twice more, which takes minutes.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import MORPHOFLOW, apptainer, cost_of

TARGETS = {"x86-64-v3": "AVX2, as in the image", "generic": "SSE2 alone"}


def seconds(command: list, **variables: str) -> float:
    return cost_of(*command, **variables).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("image", "bids_dir", "label"):
        parser.add_argument(name)
    parser.add_argument("--targets", action="store_true")
    arguments = parser.parse_args()
    options = ["participant", "--participant-label", arguments.label, "--nprocs", "1", "--force"]
    with tempfile.TemporaryDirectory() as out:
        native = [MORPHOFLOW, arguments.bids_dir, out, *options]
        contained = apptainer(arguments.image, Path(arguments.bids_dir), Path(out))
        times = {"Native, compiled for this CPU": min(seconds(native) for _ in range(2))}
        times["Apptainer, first run"] = seconds([*contained, *options])
        for target, meaning in TARGETS.items() if arguments.targets else ():
            variables = {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": f"{out}/.{target}"}
            times[f"Native, `{target}`, compiling"] = seconds(native, **variables)
            times[f"Native, `{target}` ({meaning})"] = seconds(native, **variables)
    base = next(iter(times.values()))
    print("| Run | Seconds | Against native |\n|---|---|---|")
    print(*(f"| {name} | {value:.1f} | {value / base:.2f} |" for name, value in times.items()), sep="\n")


if __name__ == "__main__":
    main()
