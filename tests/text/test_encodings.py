import pytest

from laf_hf import InputError
from laf_hf.text.files import read_lines
from laf_hf.text.glossary import as_glossary

WINDOWS = [
    ("cp1252", "The café isn’t open today."),
    ("cp1252", "size;Größe"),
    ("cp1252", "Sie ist „sehr groß“ für ihr Alter."),  # its "ß“" is UTF-8 by chance
    ("cp1252", "„Das macht Spaß“, sagte er."),
    ("cp1252", "Où est la fenêtre ? Très près d’ici."),
    ("cp1252", "¿Mañana? Sí, está bien."),
    ("cp1250", "Dziękuję, proszę usiąść."),
    ("cp1250", "Děkuji, přijďte zítra večer."),
    ("cp1250", "A tűz előtt ülünk."),
    ("cp1251", "Спасибо, садитесь."),
    ("cp932", "今日は店が閉まっています。"),
]


@pytest.mark.parametrize(("code_page", "line"), WINDOWS)
def test_a_short_file_as_windows_saves_it_is_read_and_the_guess_is_shown(tmp_path, caplog, code_page, line):
    (path := tmp_path / "text").write_bytes(f"{line}\r\n".encode(code_page))
    assert list(read_lines(path)) == [line]
    assert next(word for word in line.split() if not word.isascii()) in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_is_read_without_a_word(tmp_path, caplog, encoding):
    (path := tmp_path / "terms.txt").write_bytes("source\ttarget\r\nsize\tGröße\r\n".encode(encoding))
    assert as_glossary(path).terms == [("size", ("Größe",))] and not caplog.text


@pytest.mark.parametrize("start", ["plain\n" * 40_000, "ä" * 99_999 + "x€", "a\0b ", "1+1-2 ~{a~} "], ids=len)
def test_utf_8_is_known_whatever_it_starts_with(tmp_path, caplog, start):
    (path := tmp_path / "text").write_bytes(f"{start}fünf".encode())
    assert "\n".join(read_lines(path)) == f"{start}fünf" and not caplog.text


def test_a_long_file_that_changes_its_encoding_is_refused(tmp_path):
    (path := tmp_path / "text").write_bytes("fünf\n".encode() * 40_000 + "fünf\n".encode("cp1252"))
    with pytest.raises(InputError, match="not UTF-8"):
        list(read_lines(path))


@pytest.mark.parametrize("line", ["Größe und Gewicht", "fünf", "Спасибо, садитесь.", "今日は店が閉まっています。"])
@pytest.mark.parametrize("stray", [b"\x92", b"\xe9", b"\xa0", b"\xc3"])
def test_utf_8_with_a_stray_byte_is_never_read_without_a_message(tmp_path, caplog, line, stray):
    (path := tmp_path / "text").write_bytes(f"{line}\nIt".encode() + stray + b"s open.\n")
    try:
        first, _ = read_lines(path)
    except InputError as error:
        assert "not UTF-8" in str(error)
    else:
        shown = next(word for word in first.split() if not word.isascii())[:30]
        assert "mixes two" in caplog.text and repr(shown)[1:-1] in caplog.text


def test_a_short_chinese_glossary_that_is_nearly_utf_8_is_read(tmp_path):
    terms = ["系统", "学校", "模型"]
    rows = [f"term {letter},{term}" for letter, term in zip("abc", terms, strict=True)]
    (path := tmp_path / "terms.csv").write_bytes("\r\n".join(["source,target", *rows]).encode("gb18030"))
    assert [forms[0] for _, forms in as_glossary(path, ("en", "zh")).terms] == terms


def test_a_file_whose_code_page_is_not_found_is_not_taken_for_western(tmp_path):
    line = "ありがとうございます。お座りください。"  # chardet 7.8 finds none
    (path := tmp_path / "text").write_bytes(line.encode("cp932"))
    try:
        assert list(read_lines(path)) == [line]
    except InputError as error:
        assert "not UTF-8" in str(error)


@pytest.mark.parametrize(
    ("language", "line"), [("it", "È già così tardi?"), ("fr", "Ça va très bien."), ("de", "Größe")]
)
def test_a_few_words_that_fit_several_code_pages_are_read_by_their_language(tmp_path, language, line):
    (path := tmp_path / "text").write_bytes(f"1\r\n00:00:01,000 --> 00:00:02,000\r\n{line}\r\n".encode("cp1252"))
    assert list(read_lines(path, language))[2] == line
