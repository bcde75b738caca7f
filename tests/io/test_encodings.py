"""Legacy encodings give the right text, and a note shows which was taken."""

import pytest

from aliquot.errors import SourceError

WORDS = [
    ("cp1250", "Brno|Přerov|Kroměříž|Žďár"),
    ("cp1250", "Łomża|Płock|Częstochowa|Świdnica"),
    ("cp1251", "яблоко|груша|слива|вишня"),
    ("koi8-r", "Пушкин|Гоголь|Чехов|Бунин"),
    ("cp866", "молоко|хлеб|масло|соль"),
    ("shift_jis", "京都|横浜|神戸|仙台"),
    ("shift_jis", "いちご|メロン|ぶどう|レモン"),
    ("euc-kr", "제주|울산|수원|전주"),
    ("big5", "台北|高雄|新竹|花蓮"),
    ("gb18030", "广州市|深圳市|天津市|重庆市"),
    ("mac-roman", "Sète|Évry|crème fraîche|château"),
    ("mac-roman", "Käse|Äpfel|Gebäck|Getränke"),
    ("cp1252", "below 4°C|that\u2019s all|dry"),
    ("cp1252", "café|tea|water"),
    ("cp1252", "about € 5|over € 7|free"),
    ("cp1252", "Peña|Inés|Raúl"),
    ("cp1252", "Tromsø|Bodø|Ålesund"),
    ("cp1253", "Κρήτη|Ρόδος|Νάξος|Μύκονος"),
    ("cp1254", "Iğdır|Şırnak|Ağrı|Uşak"),  # noqa: RUF001
    ("utf-16-le", "Zürich|東京|Oslo"),
    ("utf-16-be", "Zürich|Köln|Oslo"),
    ("utf-32", "Zürich|東京|Oslo"),
]


@pytest.mark.parametrize("copies", [1, 6])
@pytest.mark.parametrize(("encoding", "words"), WORDS)
def test_the_text_is_right_and_shown(read, encoding, words, copies):
    cells = words.split("|") * copies
    text = "id,name\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells))
    frame, reader = read(text.encode(encoding))
    assert frame["name"].to_list() == cells
    [note] = reader.notes
    assert f"read as {reader.info.options.encoding}, which gives" in note
    assert next(letter for letter in words if not letter.isascii()) in note.partition(".")[0]


def test_a_few_letters_far_down_decide(read):
    text = "id,name\n" + "1,plain\n" * 20_000 + "2,Смоленск\n3,Воронеж\n"
    assert read(text.encode("cp1251"))[0]["name"][-1] == "Воронеж"


def test_letters_that_encodings_share_are_taken_as_western(read):
    rows = "".join(f"{i},{town}\n" for i in range(8000) for town in ("Zürich", "Köln", "Málaga"))
    assert read(f"id,town\n{rows}1,Logroño\n".encode("cp1252"))[0]["town"][-1] == "Logroño"


def test_an_error_further_down_advises_an_encoding_that_fits(read):
    text = "id,name\n" + "1,plain\n" * 50_000 + "2,Смоленск и Воронеж\n"
    with pytest.raises(SourceError, match="option encoding, such as cp1251"):
        read(text.encode("cp1251"))


def test_one_broken_character_does_not_garble_the_rest(read):
    with pytest.raises(SourceError, match="option encoding"):
        read(("id,name\n" + "1,Köln\n" * 50).encode() + b"2,K\xc3\n")


def test_utf8_and_a_given_encoding_need_no_note(read):
    assert not read("id,name\n1,Köln\n")[1].notes
    assert not read("id,name\n1,Köln\n".encode("cp850"), encoding="cp850")[1].notes
