"""Print a .ncu-rep as ncu's raw page, through NVIDIA's `ncu-report` package.

It runs as a process of its own, since the package's native code may crash on a damaged report.
"""

import csv
import sys

import ncu_report


def main(path: str) -> None:
    report, writer = ncu_report.load_report(path), csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    for number, launch in enumerate(launch for launches in report for launch in launches):
        metrics = {name: launch[name] for name in launch if launch[name].has_value()}
        values = {name: metric.value() for name, metric in metrics.items()}
        names = [name for name, value in values.items() if isinstance(value, int | float)]
        grid, block = (tuple(values.get(f"launch__{of}_dim_{axis}") for axis in "xyz") for of in ("grid", "block"))
        writer.writerow(["ID", "Kernel Name", "Grid Size", "Block Size", *names])
        writer.writerow(["", "", "", "", *(metrics[name].unit() for name in names)])
        kernel = launch.name(launch.NameBase_DEMANGLED)
        writer.writerow([number, kernel, grid, block, *(f"{values[name]:.6f}" for name in names)])


if __name__ == "__main__":
    main(sys.argv[1])
