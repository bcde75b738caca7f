"""The table is found among preambles, rows of units, joined exports and footers."""

import gzip

import pytest
import xlsxwriter

import aliquot as aq

NAMES = ["town", "homes", "wells"]
ROWS = [(f"Town {i}", 100 + 7 * i, i % 4) for i in range(12)]
HEADER, BODY = "town,homes,wells\n", "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def padded(text, width):
    return "".join(line + "," * (width - 1 - line.count(",")) + "\n" for line in text.splitlines())


@pytest.fixture(params=["csv", "xlsx"])
def table(request, read, tmp_path):
    """Read text, or the same cells on a sheet."""

    def on_a_sheet(text, **options):
        with xlsxwriter.Workbook(path := tmp_path / "t.xlsx", {"in_memory": True}) as book:
            sheet = book.add_worksheet()
            for number, line in enumerate(text.splitlines()):
                sheet.write_row(number, 0, line.split(","))
        return read(path.read_bytes(), "copy.xlsx", **options)

    return read if request.param == "csv" else on_a_sheet


@pytest.mark.parametrize(
    "text",
    [
        "Area,North,Lat,51.5,Lon,7.1\nAuthor,The council,2023\n" + HEADER + BODY,
        "Area,North,Lat,51.5,Lon,7.1\nAuthor,The council,Draft\n" + HEADER + BODY,
        "Position,51.5,7.1\n" + HEADER + BODY,
        "Homes, wells, and more\n" + HEADER + BODY,
        padded("Area,Lat,Lon,Height,Zone\nNorth,51.5,7.1,40,B\n" + HEADER + BODY, 5),
        "Area,Lat,Lon,Height,Zone\nNorth,51.5,7.1,40,B\n\n" + HEADER + BODY,
        HEADER + ",count,m³/h\n" + BODY,
        "Survey\n" + HEADER + "(name),[1000],(-)\n" + BODY,
        HEADER + ",dwellings,boreholes\n,,Avg\n" + BODY,
        HEADER + ",-,-\n" + BODY,
        HEADER + "name,meters,litres\n" + BODY,
        HEADER + "----,-----,-----\n" + BODY,
    ],
)
def test_what_stands_above_the_rows_is_skipped_with_a_note(table, text):
    frame, reader = table(text)
    assert (frame.columns, frame.rows()) == (NAMES, ROWS)
    assert "skipped" in reader.notes[0]


def test_a_title_above_numbers_without_a_header(table):
    assert table("Readings,,\n1,2,3\n4,5,6\n")[0].rows() == [(1, 2, 3), (4, 5, 6)]


def test_spaces_after_separators_but_not_before_quotes(read):
    frame, _ = read("n, name, sex, town\n" + '1,"Lee, Ann", f,"Ely, UK"\n' * 9)
    assert frame.row(0) == (1, "Lee, Ann", "f", "Ely, UK")


def test_a_title_with_commas_above_words(read):
    words = "name,trade\nAnn,baker\nBo,smith\nCy,baker\n"
    for title in ("Trades of the north, south, and east\n", "Trades in town, final\n"):
        assert read(title + words)[0].to_dicts()[0] == {"name": "Ann", "trade": "baker"}
    assert read("Area,North,Lat,51.5\nAuthor,2023\n" + words)[0].columns == ["name", "trade"]
    with pytest.raises(aq.AliquotError, match="skip_lines"):
        read("a,b,c,d\n" + words)


@pytest.mark.parametrize(
    "first", ["Ann,unknown,3,", "Ann,n/a,n/a,", "Ann,unknown,unknown,", "Ann,unknown,refused,"]
)
def test_words_among_numbers_are_no_second_header(table, first):
    frame, _ = table(f"name,age,size,remark\n{first}\nEd,4,5,late\n" + "Bo,1,2,\nCy,3,4,\n" * 3)
    assert (frame.columns, frame["name"][0]) == (["name", "age", "size", "remark"], "Ann")


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("shop,East,,West,\n,in,out,in,out", "shop|East in|East out|West in|West out"),
        (",East,East,West,West\nshop,in,out,in,out", "shop|East in|East out|West in|West out"),
        ("Sales\n,East,,,West\nshop,a,b,c,a", "shop|East a|East b|East c|West a"),
        (",East,,West,\nshop,2023,2024,2023,2024", "shop|East 2023|East 2024|West 2023|West 2024"),
        ("shop,2023,,2024,\nshop,in,out,in,out", "shop|2023 in|2023 out|2024 in|2024 out"),
        (
            "shop,2023,,,\n,East,,West,\n,a,b,a,b",
            "shop|2023 East a|2023 East b|2023 West a|2023 West b",
        ),
        (",a,a,b,b\n,min,max,min,max\nshop,,,,", "shop|a min|a max|b min|b max"),
    ],
)
def test_groups_above_names_are_joined_with_them(table, top, names):
    frame, _ = table(f"{top}\n" + "".join(f"S{i},{i},5,60,7\n" for i in range(8)))
    assert frame.columns == names.split("|")
    assert frame.rows() == [(f"S{i}", i, 5, 60, 7) for i in range(8)]


def test_with_the_option_header_only_one_row_is_names(read):
    assert read(HEADER + ",count,m³/h\n" + BODY, header=True)[0].height == 13


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("size", [64, 2**20])
def test_the_header_of_a_joined_export_is_rejected(read, mark, size):
    export = mark + HEADER + ",count,m³/h\n" + BODY
    frame, reader = read(export * 3, size=size)
    assert frame.rows() == ROWS * 3
    assert reader.log.rejects["line"].to_list() == [15, 16, 29, 30]
    assert read(export * 3, footer=False)[0].height == 40


def test_so_is_one_on_a_sheet(table):
    assert table((HEADER + BODY) * 2)[0].rows() == ROWS * 2


@pytest.mark.parametrize(
    "footer",
    [
        "Total,1662,18\n,,\nSource: the census,,\nTown 4 is an estimate,,\nProvisional,,\n",
        "All towns,1662,18\n,,\nProvisional figures,,\n",
        ",1662,18\n",
        "Sum,1662,18\nAverage,138.5,1.5\n",
        "Subtotal,1662,18\nGrand Total,1662,18\nPrinted:,2024-03-01,\nSee also, the annex, page x\n",
        ",,\nNotes:,,\n" + "These figures were counted by hand in spring,,\n" * 12,
    ],
)
def test_totals_and_remarks_are_rejected(table, footer):
    frame, reader = table(HEADER + BODY + footer)
    assert frame.rows() == ROWS
    assert reader.log.rejects.height == sum(line != ",," for line in footer.splitlines())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_footer_is_not_cut_in_two(read, pack):
    text = HEADER + BODY * 30 + "Total,49860,540\nSource: the census,,\n"
    for spare in range(5, 40, 8):
        assert read(pack(text.encode()), size=(len(text) - spare) * 2)[0].height == 360


@pytest.mark.parametrize(
    "last", ["Town 12,,\n", "Total,5,1\nTown 12,4,\n", "Total Recall,1,2\n", ",5,1\n"]
)
def test_last_rows_of_data_stay(table, last):
    assert table(HEADER + BODY + last)[0].height == 12 + last.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "firm,sales,staff\nShell,380,90\nBP,240,67\nTotal,280,81\n",
        "name,age\nAnn,31\nRaj,40\nSuma,28\n",
        "column,type\nid,int\nprice,float\ntotal,float\n",
        "land,gdp,people\nChad,3,6\nMali,4,7\nSouth Sudan,,\n",
        "first name, last name\nAnn,Lee\nBo,Kim\nCy,Ng\n",
        "name,a,b,c\nAnn,absent,sick,excused\nBo,1,2,3\nCy,4,5,6\nDi,7,8,9\n",
        "sku,ean,bin,name\nAB1,X22,C3,Lamp\n11,22,3,Desk\n12,23,4,Rug\n13,24,5,Mat\n",
        "x,y\nTBD,TBD\n1,2\n3,4\n5,6\n",
        "chromosome,place\nX,\n1,5\n2,6\n3,7\n",
        "sales,cost\n$1.2M,$4K\n300,200\n400,100\n",
    ],
)
def test_rows_that_only_resemble_titles_units_or_totals_stay(read, text):
    assert read(text)[0].height == text.count("\n") - 1


def test_the_option_footer_takes_any_last_row_for_totals(table):
    assert table(HEADER + BODY + "everything,1662,18\n", footer=True)[0].rows() == ROWS


@pytest.mark.parametrize(
    ("text", "names", "last"),
    [
        ("mass\tnote\np1\t1.5\t\np2\t2.5\t\np3\t3.5\tdry\n", ["mass", "note"], ("p3", 3.5, "dry")),
        ("mass,note\n1,1.5,\n2,2.5,\n3,3.5,dry\n", ["mass", "note"], (3, 3.5, "dry")),
        ('"mass"\n"oak" 1.5\n"elm" 2.5\n"ash" 3.5\n', ["mass"], ("ash", 3.5)),
        ("mass\noak\t1.5\nelm\t2.5\nash\t3.5\n", ["mass"], ("ash", 3.5)),
        ('"kind"\n"1" "an oak"\n"2" "an elm"\n"3" "ash"\n', ["kind"], (3, "ash")),
    ],
)
def test_rs_row_names_get_a_column(read, text, names, last):
    frame, reader = read(text)
    assert (frame.columns, frame.height, frame.row(-1)) == (["column_1", *names], 3, last)
    assert not reader.notes


def test_a_last_column_may_first_be_filled_far_down(read):
    rows = "".join(f"p{i}\t1.5\t{'dry' if i == 700 else ''}\n" for i in range(800))
    assert read("mass\tnote\n" + rows)[0].row(700) == ("p700", 1.5, "dry")


@pytest.mark.parametrize("first", ["<5,12kg", "error,-", "n.a.,"])
def test_a_first_row_of_odd_numbers_is_data(read, first):
    assert read(f"a,b\n{first}\n" + "1,2\n" * 9)[0].height == 10


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("size", [16, 2**20])
def test_rs_bare_na_is_missing_and_a_quoted_one_a_value(read, separator, size):
    rows = ['"land"|"n"|"note"', '"ZA"|1|"a|NA|b"', 'NA|2|"c"', '"NA"|3|"d"', "NA|NA|NA"]
    frame, reader = read("\n".join([*rows, '"BW"|5|"e"']).replace("|", separator), size=size)
    assert reader.schema.parse(frame)["land"].to_list() == ["ZA", None, "NA", None, "BW"]
    assert frame["note"][0] == "a|NA|b".replace("|", separator)


def test_hives_export(read):
    assert read("1\x01a, b\x012.5\n2\x01c, d\x01\\N\n")[0].rows() == [
        (1, "a, b", 2.5),
        (2, "c, d", None),
    ]


ESCAPED = {
    r'"rod, 5\" long"': 'rod, 5" long',
    r'"say \"hi\""': 'say "hi"',
    r'"3\", 4\""': '3", 4"',
    r'"C:\\temp\\"': "C:\\temp\\",
    r'"{\"a\":1,\"b\":\"c\"}"': '{"a":1,"b":"c"}',
    '"two\\\nlines"': "two\nlines",
}


@pytest.mark.parametrize("size", [16, 100, 2**20])
def test_backslashes_escape_quotes_where_only_that_makes_sense(read, size):
    frame, _ = read("n,item,k\n" + "".join(f"1,{cell},2\n" for cell in ESCAPED) * 3, size=size)
    assert frame["item"].to_list() == list(ESCAPED.values()) * 3
    paths, _ = read('n,path,k\n1,"C:\\temp\\",2\n2,"\\\\host\\a\\","3"\n', size=size)
    assert paths["path"].to_list() == ["C:\\temp\\", "\\\\host\\a\\"]


@pytest.mark.parametrize("cell", list(ESCAPED)[:2])
def test_a_first_escaped_quote_may_come_late(read, cell):
    frame, _ = read("n,item\n" + f'1,"{"x" * 300}"\n' * 1000 + f'2,{cell}\n3,"y"\n')
    assert frame["item"][-2:].to_list() == [ESCAPED[cell], "y"]
