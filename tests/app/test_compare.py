from tests.app.user import click, fill, words

from months import bad_month, month


def test_the_page_remembers_its_table_and_its_code_repeats_it(visit, restart, tmp_path, capsys):
    month(3, 400).write_csv(march := tmp_path / "march.csv")
    bad_month(400).write_csv(april := tmp_path / "april.csv")
    app = click(fill(visit("Compare", march), "A path", str(april)), "Compare")
    exec(app.code[0].value, {})
    assert capsys.readouterr().out.splitlines()[0] in words(app)
    restart()
    app = visit("Compare", march, **{"compare-tab": "Gate"})
    exec(app.code[0].value, {})
    printed = capsys.readouterr().out.splitlines()
    assert "riders: the column is absent." in printed
    assert all(line in words(app) for line in printed)
    assert "[[threshold]]" in app.code[1].value
