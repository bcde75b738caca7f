"""Print the table of figures, or the lines of a module (`shuffle`) or a benchmark (`shuffle.speed`)."""

import sys
from importlib import import_module

from benchmarks.harness import machine

MODULES = (
    "generated opening billion shuffle estimates sql coverage explore bootstrap quality compare samples split "
    "sparse models store sources formats cluster commands app"
)


def main(names):
    print(f"{machine()}\n\n| Benchmark | Work | Aliquot | Peer | Outcome | Aim |\n|{' --- |' * 6}")
    for name in names or MODULES.split():
        module, _, wanted = name.partition(".")
        for benchmark in import_module(f"benchmarks.{module}").BENCHMARKS:
            if wanted in ("", benchmark.__name__):
                for number, line in enumerate(benchmark()):
                    label = "" if number else f"`{module}.{benchmark.__name__}`"
                    print(f"| {label} | {line} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
