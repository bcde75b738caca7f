"""Whole queries beside DuckDB: which are estimated, that their intervals hold, and why others are not."""

import polars as pl
import pytest
from benchmarks import everyday, grammar
from benchmarks.sql import check

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.sql import statement


@pytest.fixture(scope="module")
def frames():
    return grammar.tables(40_000)


@pytest.fixture(scope="module")
def dataset(frames, tmp_path_factory):
    target = tmp_path_factory.mktemp("queries") / "data.aq"
    return aq.partition(frames["data"], target, block_rows=2000)


@pytest.fixture
def ask(dataset, frames):
    others = {name: frame for name, frame in frames.items() if name != "data"}
    return lambda text, **stop: dataset.sql(text, tables=others, **stop)


def test_random_queries_equal_duckdb_and_cover(dataset, frames):
    checks = [check(dataset, frames, seed, fraction=0.1) for seed in range(10)]
    holds = [own for _, each in checks for own in each]
    assert all(is_right for is_right, _ in checks)
    assert len(holds) > 50
    assert sum(holds) >= 0.9 * len(holds)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (
            "select flag, case when avg(x) > 20 then 1 end, rank() over (order by sum(y)) from data group by 1",
            1,
        ),
        (
            "select avg(c) from (select quarter(day), count(*) c from data where x > 40 group by 1)",
            0,
        ),
        ("select avg(x) from shops right join data using (shop) where size = 'large'", 0),
        ("select count(*) from data anti join tags using (shop) where x > 40", 0),
        (
            "with data as (from data where flag), b as (select x + 1 x from data) select sum(-x) from b",
            0,
        ),
        (
            "select percentile_cont(0.5) within group (order by x), sem(x), weighted_avg(x, n) from data",
            0,
        ),
        ("select kind, sum(sum(x)) over w from data group by 1 window w as (order by kind)", 1),
        ("select k, avg(x) from (select 2023 as k, x from data where flag) group by k", 1),
        ("select n % 2 k, avg(x) from data where y > 99 group by 1 order by 2 limit 100", 1),
        ("select flag, sum(n) as n from data group by flag having n > 60000", 1),
        ("pivot data on flag using sum(x) group by kind order by kind limit 2", 1),
        ("select * from data pivot (sum(x) for flag in (true, false) group by kind)", 1),
    ],
)
def test_other_forms_are_estimated(ask, frames, text, keys):
    found, truth = ask(text, fraction=0.2, confidence=0.999), grammar.truth(text, frames)
    holds = list(grammar.covered(found.to_frame(), truth, keys))
    assert not found.exact
    assert holds
    assert all(holds)
    assert grammar.is_same(found.refine(fraction=1).to_frame(), truth)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("select list(n)[1] >= 0 from data", "asks for rows"),
        ("select mode(flag) from data", "its mode"),
        ("select x, y from data order by y limit 3", "asks for rows"),
        ("select count(*) from data where x > (select avg(x) from data)", "subquery of data"),
        (
            "select tag, count(*) from data join tags using (shop) group by 1",
            "several rows of tags",
        ),
        ("select count(*) from shops left join data using (shop)", "no match in data"),
        ("select count(*) from data a join data b using (y)", "to itself"),
        ("select max(x) - min(x) from data where y between 90 and 99", "computes with"),
        ("select max(c) from (select count(*) c from data group by floor(x))", "max of aggregates"),
        ("select floor(y), avg(x) a from data group by 1 order by a limit 1", "has missed"),
        ("select avg(columns('^[xy]$')) from data where flag", "which columns"),
        ("select floor(y) k, sum(x) from data group by 1 order by k limit 2", "has missed"),
        (
            "select floor(y) k, sum(x), row_number() over (order by k) from data group by 1",
            "has missed",
        ),
        (
            "select sum(c) from (select count(*) c from data group by floor(y) having c > 1)",
            "has missed",
        ),
        (
            "from towns where town not in (select floor(y) from data group by 1 having sum(x) > 1)",
            "has missed",
        ),
        ("select k, sum(x) from (select 'web' k, x from data) group by rollup (k)", "constant"),
        ("select flag, sum(x) from data group by 1 order by #2 desc limit 1", "position"),
        (
            "select flag::text::enum('true', 'false') s, sum(x) from data group by 1 order by s limit 1",
            "enum",
        ),
        ("select count_if(flag) from data where y > 1e9", "too few rows"),
        ("select min(day) from data where flag", "not of numbers"),
    ],
)
def test_the_rest_runs_exactly_and_says_why(ask, frames, text, reason):
    found = ask(text, fraction=0.1)
    assert found.exact
    assert found.notes[0].startswith("Ran exactly in DuckDB, because")
    assert reason in found.notes[0]
    assert grammar.is_same(found.to_frame(), grammar.truth(text, frames))


def test_most_everyday_queries_are_estimated(shuffled):
    kinds = []
    for subject, queries in everyday.SUBJECTS.items():
        tables = subject(2000)
        blocks = shuffled(tables.pop("data"), block_rows=1000).blocks
        others = {name: as_table(frame.head(300), {}) for name, frame in tables.items()}
        kinds += [type(statement.start(blocks, text, others)) for text in queries.values()]
    assert kinds.count(aq.Estimate) >= 0.85 * 40


def test_a_sum_and_its_count_err_together(ask):
    text = "select flag, avg(y) a, 1.0 * sum(y) / count(*) b from data group by 1"
    rows = ask(text, fraction=0.2).to_frame()
    assert rows["b"].to_list() == pytest.approx(rows["a"].to_list(), rel=1e-3)
    assert (rows["b_high"] - rows["b_low"] < 2.5 * (rows["a_high"] - rows["a_low"])).all()


def test_a_sum_allows_for_unmatched_rows_that_were_not_drawn(shuffled):
    dataset = shuffled(pl.DataFrame({"k": range(20_000)}), block_rows=200)
    others = {"known": pl.DataFrame({"k": range(19_999), "w": 2})}
    found = dataset.sql(
        "select sum(w) from data join known using (k)", tables=others, fraction=0.02
    )
    assert found.low <= 39_998 <= found.high


def test_the_sum_of_no_values_is_null(ask):
    text = "select count(s) from (select sum(x) filter (where flag) s from data group by flag)"
    assert ask(text, rel_error=0.1).value == ask(text, fraction=0.1).value == 1


@pytest.mark.parametrize("least", ["count(*) > 5", "sum(n) > 20"])
def test_having_is_not_settled_while_an_unseen_group_could_pass(ask, least):
    text = f"select floor(y / 1000), avg(x) from data group by 1 having {least}"
    assert [ask(text, fraction=0.1).settled, ask(text + "000", fraction=0.1).settled] == [
        False,
        True,
    ]


def test_thousands_of_thin_groups_do_not_shift_their_sum(shuffled):
    dataset = shuffled(pl.DataFrame({"k": [*range(15_000), *[-1] * 5000]}), block_rows=200)
    text = (
        "select k, count(*) / sum(count(*)) over () p from data group by 1 order by p desc limit 1"
    )
    _, share, low, high = dataset.sql(text, fraction=0.05).to_frame().row(0)
    assert low < 0.25 < high
    assert high - share == pytest.approx(share - low, rel=0.5)


def test_having_is_read_until_it_is_settled(ask, frames):
    total = frames["data"].filter("flag")["y"].sum()
    text = "select flag from data group by 1 having sum(y) > {}"
    early = ask(text.format(total + 1), fraction=0.1)
    assert not early.settled
    assert "not settled" in str(early)
    close, far = (ask(text.format(total * share), rel_error=0.5) for share in (1.0001, 1.5))
    assert (close.exact, far.exact, far.settled) == (True, False, True)
    assert close.to_frame().rows() == far.to_frame().rows() == [(False,)]


def test_rows_within_the_precision_are_ties(ask):
    text = "select flag, avg(y) as mean from data group by 1 order by mean limit 1"
    tied = ask(text, rel_error=0.05)
    assert not tied.exact
    assert "too close to tell apart" in tied.notes[0]


def test_a_ranking_of_many_groups_is_estimated(shuffled):
    keys = pl.Series([*range(12_000), *[-1] * 20_000, *[-2] * 8000])
    found = shuffled(keys.to_frame("k"), block_rows=2000).sql(
        "select k, count(*) n from data group by 1 order by n desc limit 2", rel_error=0.1
    )
    assert (found.exact, found.settled, found.to_frame()["k"].to_list()) == (False, True, [-1, -2])


def test_a_window_has_no_bounds_while_its_neighbours_may_be_unseen(ask):
    text = "select floor(y) k, lag(count(*)) over (order by k) * 1.0 as before from data group by 1"
    assert ask(text, fraction=0.1).to_frame()["before_high"].is_infinite().all()


def test_computed_columns_print_and_refuse_what_needs_a_plain_one(ask):
    text = (
        "select flag, quantile_cont(x, [0.1, 0.9]) q, round(avg(x)) || '%' t from data group by 1"
    )
    found = ask(text, fraction=0.1)
    assert "≈ [" in str(found)
    assert (found.statistic("t"), found.key_names) == ("expression", ["flag"])
    assert found.refine(fraction=1).history().height == 4
    with pytest.raises(aq.AliquotError, match="plain aggregate"):
        found.block_values(column="t")


def test_sql_and_estimate_give_the_same_interval(dataset):
    one = dataset.estimate("mean", "heavy", where="x > 50", fraction=0.1)
    other = dataset.sql("select avg(heavy) from data where x > 50", fraction=0.1)
    assert (one.value, one.low, one.high) == (other.value, other.low, other.high)


def test_a_cleaned_view_is_joined(dataset, frames):
    text = "select size, round(avg(x), 3) from data join shops using (shop) group by 1"
    truth = grammar.truth(text, frames | {"data": frames["data"].filter("flag")})
    found = dataset.filter("flag").sql(text, tables={"shops": frames["shops"]}, fraction=0.2)
    assert not found.exact
    assert grammar.is_same(found.refine(fraction=1).to_frame(), truth)
