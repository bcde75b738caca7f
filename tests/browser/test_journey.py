"""The whole way, from a dirty file or a sample store to the report."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import aliquot as aq

pytestmark = pytest.mark.browser


@pytest.fixture
def dirty(tmp_path):
    """5,000 loans and 40 copies, with a sentinel, stray words and two spellings of a town."""
    rng, rows = np.random.default_rng(0), 5000
    income = rng.lognormal(10, 0.4, rows).round()
    loans = pl.DataFrame(
        {
            "town": rng.choice(["Leeds", "York", "Bath", "york "], rows, p=[0.4, 0.3, 0.28, 0.02]),
            "income": income,
            "age": np.where(rng.random(rows) < 0.03, -999, rng.integers(18, 80, rows)),
            "term": rng.choice(["12", "24", "36", "ask"], rows, p=[0.33, 0.33, 0.33, 0.01]),
            "late": rng.random(rows) < 1 / (1 + (income / 15_000) ** 4),
        }
    )
    pl.concat([loans, loans.head(40)]).write_csv(path := tmp_path / "loans.csv")
    return path


def read_report(user, tmp_path, name):
    user.goes_on("Report")
    expect(user.button("Download the report")).to_be_visible()
    user.look(f"{name}-report-page")
    user.page.goto(user.downloads("Download the report", tmp_path / "report.html").as_uri())
    user.sees_chart()
    user.look(f"{name}-report")
    return user.page.locator("dt").all_inner_texts()


def test_from_a_dirty_file_to_its_report(user, dirty, tmp_path):
    user.page.goto("/")
    user.look("file-home")
    user.page.locator("input[type=file]").set_input_files(dirty)
    user.sees("5,040 rows × 5 columns")
    user.look("file-profile")
    for tab in ("Column by column", "Correlations"):
        user.opens_tab(tab)
        user.sees_chart()
        user.look(f"file-{tab.split()[0].lower()}")

    user.goes_on("Explore")
    user.goes_on("Estimate")
    user.picks("Statistic", "median")
    user.sees("median(income) for each town")
    user.look("file-estimate")
    user.goes_on("Quality")
    user.sees_chart()
    user.look("file-quality")

    user.goes_on("Clean")
    user.sees("Sentinel in age")
    user.look("file-suggestions")
    user.presses("Accept all")
    user.sees("Rows kept: 5,000")
    user.presses("Add a rule")
    user.picks("Columns", "income")
    user.types("Values", "0")
    user.sees("as missing in income")
    user.page.keyboard.press("Escape")
    user.look("file-clean")

    user.goes_on("Split")
    user.sees_title("Split of loans.csv, cleaned")
    user.picks("Stratify by", "late")
    user.opens_tab("Class balance")
    user.sees_chart()
    user.types("Folder for the parts", tmp_path / "parts")
    user.look("file-trial")
    user.presses("Write the parts")
    user.sees("with even classes of late: train 4,000, test 1,000 rows")
    user.look("file-split")
    train = aq.open_split(tmp_path / "parts").scan("train").collect()
    assert (train["age"].min(), train["town"].n_unique()) == (18, 3)

    user.goes_on("Sparsity")
    user.sees("4,000 rows × 7 columns")
    user.sees_title("Sparsity of loans.csv, cleaned, train part")
    user.sees_chart()
    user.look("file-sparsity")

    user.goes_on("Models")
    user.presses("Train")
    user.sees("Predicting late")
    user.sees("on 1,000 test rows of the test table")
    user.sees_chart()
    user.look("file-model")
    user.opens_tab("Scores and mistakes")
    user.sees_chart()
    user.look("file-mistakes")
    user.opens_tab("Learning curve")
    user.look("file-curve")
    user.opens_tab("Threshold")
    user.types("Threshold", 0.3)
    user.presses("Save it with the model")
    user.sees("from a probability of 0.3")
    user.sees("Calibration")
    user.look("file-threshold")
    user.opens_tab("Save and predict")
    model = aq.load_model(user.downloads("Download the model", tmp_path / "m.aqm"))
    assert (model.target, model.threshold, len(model.rules) > 0) == ("late", 0.3, True)

    user.page.reload()
    steps = read_report(user, tmp_path, "file")
    assert steps[:-1] == ["Estimate", "Estimate", "Cleaning", "Split", "Sparsity", "Model"]
    for words in (
        "median(income)",
        "-999 as missing in age",
        "on 1,000 test rows",
        "ds.train('late'",
    ):
        user.sees(words)


def test_from_a_sample_store_to_its_report_in_the_dark(arrive, tmp_path):
    user = arrive(scheme="dark")
    user.page.goto("/Store")
    user.look("store-empty")
    user.presses("Run the demo")
    user.sees("Two processes are writing")
    expect(user.page.get_by_role("tab", name="Files")).to_be_visible()
    user.sees("48,000 rows × 7 columns")
    user.look("store-coverage")
    user.opens_tab("Files")
    user.sees_chart()
    user.look("store-files")
    user.presses("Compact")
    user.sees("A read merges up to 1 file ")

    user.presses("Profile this version")
    user.sees("48,000 rows × 7 columns. Every row was read")
    user.look("store-profile")
    for step, words in {
        "Explore": "48,000 rows",
        "Estimate": "mean(price) for each device",
        "Quality": "Fully valid rows",
        "Clean": "None yet",
    }.items():
        user.goes_on(step)
        user.sees(words)
        user.look(f"store-{step.lower()}")
    user.goes_on("Split")
    user.picks("Split", "By a key's hash")
    user.picks("Key", "request_id")
    user.types("Folder for the parts", tmp_path / "parts")
    user.presses("Write the parts")
    user.sees("By the hash of request_id")
    user.look("store-split")
    parts = aq.open_split(tmp_path / "parts")

    user.goes_on("Sparsity")
    user.sees(f"{parts.sizes['train']:,} rows × ")
    user.look("store-sparsity")
    user.goes_on("Models")
    user.presses("Train")
    user.sees("Predicting clicked")
    user.sees(f"on {parts.scan('test').collect()['clicked'].count():,} test rows")
    user.look("store-model")
    assert read_report(user, tmp_path, "store")[:-1] == ["Estimate", "Split", "Sparsity", "Model"]
