"""Run the named benchmarks, or all. `shuffle.profile` names one table of the module `shuffle`."""

import pkgutil
import sys
from importlib import import_module

import benchmarks
from benchmarks.harness import machine, print_table


def main(names):
    modules = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    print(machine())
    for name in names or [module for module in modules if not module.startswith("_")]:
        module, _, wanted = name.partition(".")
        for table in getattr(import_module(f"benchmarks.{module}"), "TABLES", []):
            if wanted in ("", table.__name__):
                print(f"\n### {module}.{table.__name__}\n\n{table.__doc__}\n")
                print_table(table())


if __name__ == "__main__":
    main(sys.argv[1:])
