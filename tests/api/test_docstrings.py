"""Every public function and method checks its options, and has an example that runs.

An example may use `aq`, `pl`, `demo` and `ds`, the dataset of flights. A method's may also use
whatever the example of its class defined.
"""

import doctest
import inspect
from importlib import import_module

import polars as pl
import pytest

import aliquot as aq
from aliquot import demo
from aliquot.io.table import Table

RESULTS = {
    "cleaning.effect": "Effect",
    "cleaning.export": "Cleaning",
    "cleaning.flaws": "Flaws",
    "cleaning.suggestions": "Suggestions",
    "comparing.comparison": "TableComparison",
    "comparing.gate": "Verdict",
    "exploring.contrast": "Contrast",
    "exploring.grouping": "Trend Pivot",
    "exploring.histogram": "Histogram",
    "api.models": "Model TrainedModel write_predictions",
    "sparse.report": "Sparsity",
    "sparse.table": "SparseTable",
    "sparse.vocabulary": "Vocabulary",
    "sql.exact_rows": "ExactRows",
    "stats.randomness": "Randomness Comparison",
    "store.version": "StoreVersion",
    "demo": "flights weather generate",
}
"""What users get from the documented names, beside those of `aq` itself."""
PUBLIC = {name: getattr(aq, name) for name in aq.__all__} | {
    name: getattr(import_module(f"aliquot.{module}"), name)
    for module, names in RESULTS.items()
    for name in names.split()
}
PUBLIC = {
    name: thing
    for name, thing in PUBLIC.items()
    if not (inspect.isclass(thing) and issubclass(thing, BaseException))
}


def members(thing):
    """Its own public methods and properties."""
    own = vars(thing) if inspect.isclass(thing) else {}
    found = {name: getattr(thing, name, None) for name in own if not name.startswith("_")}
    if own and issubclass(thing, Table):  # What features ask of it is not for users.
        found = {name: member for name, member in found.items() if not hasattr(Table, name)}
    return {
        n: m
        for n, m in found.items()
        if callable(m) or inspect.ismethoddescriptor(m) or isinstance(m, property)
    }


def functions(name):
    thing = PUBLIC[name]
    found = members(thing) if inspect.isclass(thing) else {name: thing}
    return {name: member for name, member in found.items() if callable(member)}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_is_documented_with_an_example(name):
    lacking = [own for own, member in members(PUBLIC[name]).items() if not inspect.getdoc(member)]
    everything = {name: PUBLIC[name], **functions(name)}
    lacking += [own for own, f in everything.items() if ">>>" not in (inspect.getdoc(f) or "")]
    assert lacking == []


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_its_examples_run(name, flights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    names = {"aq": aq, "pl": pl, "demo": demo, "ds": flights}
    for own, thing in {name: PUBLIC[name], **members(PUBLIC[name])}.items():
        test = doctest.DocTestParser().get_doctest(thing.__doc__ or "", names, own, None, None)
        runner.run(test, clear_globs=False)
        names = test.globs if own == name else names
    assert not runner.failures


@pytest.mark.parametrize("name", PUBLIC)
def test_a_wrong_option_is_refused_by_name(name):
    for function in functions(name).values():
        for option, parameter in inspect.signature(function).parameters.items():
            if option == "self" or parameter.kind == parameter.VAR_POSITIONAL:
                continue
            assert parameter.kind != parameter.VAR_KEYWORD, function
            assert parameter.annotation is not parameter.empty, function
            if parameter.annotation not in ("object", "Any"):
                with pytest.raises(aq.AliquotError, match=f"^{option} is "):
                    function(**{option: object()})
