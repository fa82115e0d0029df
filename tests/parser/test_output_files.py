import pytest

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import OUTPUT
from tracefleet_worker.parser.evidence import output_files


def put(run, name, data):
    (run / OUTPUT / name).parent.mkdir(parents=True, exist_ok=True)
    (run / OUTPUT / name).write_bytes(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_the_same_text_however_it_was_saved(tmp_path, encoding):
    put(tmp_path, "a/r.txt", data := "5 µs\r\nend\r\n".encode(encoding))
    assert output_files.read_bytes(tmp_path, "a/r.txt") == data
    assert output_files.read_text(tmp_path, "a/r.txt") == "5 µs\nend\n"
    assert "".join(output_files.read_lines(tmp_path, "a/r.txt")) == "5 µs\nend\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("r.json", "no r.json in run.output, which holds a/big, empty"),
        ("../run.json", "there is no ../run.json"),
        ("a", "a is a folder, not a file; it holds a/big"),
        ("a/big", "a/big is 2 KiB, past the limit of 1 KiB"),
        ("empty", "empty is empty"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, message):
    put(tmp_path, "a/big", bytes(2048))
    put(tmp_path, "empty", b"")
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        output_files.read_bytes(tmp_path, name, 1024)


def test_an_empty_folder_says_where_to_write(tmp_path):
    with pytest.raises(InputError, match=r"write \{\{ run.output \}\}/r.json"):
        output_files.read_text(tmp_path, "r.json")
