import pytest
from tests.display.test_identifiers import PEOPLE, shows_identifiers

pytestmark = pytest.mark.browser


def test_identifiers_are_in_a_report_only_if_ticked(user, tmp_path):
    PEOPLE.write_csv(source := tmp_path / "people.csv")
    user.opens(source)
    user.goes_to("Report")
    user.look("identifiers-page")
    default = user.downloads("Download the report", tmp_path / "default.html")
    user.page.get_by_text("Include the values of").click()
    whole = user.downloads("Download the report", tmp_path / "whole.html")
    assert not shows_identifiers(default.read_text())
    assert shows_identifiers(whole.read_text())
    user.page.goto(default.as_uri())
    user.sees("are left out")
    user.look("identifiers-report")
