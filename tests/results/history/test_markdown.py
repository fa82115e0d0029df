"""Labels in the tables, and Markdown as a renderer reads it."""

import pytest
from markdown_it import MarkdownIt

from tests.results.stores import FAILED, put, rate, run, sides

TEXTS = ["|`a` *b* [c](d) <img> ![e](f) @all $g$ \\", "# h", "> i", "1. j", "- k", "    l"]


def rendered(text):
    """The kinds of its elements, and the text of each block or cell."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    kinds = [t.type for token in tokens for t in token.children or [token] if t.type != "text"]
    texts = ["".join(child.content for child in t.children) for t in tokens if t.children]
    return kinds, texts


def test_a_comparison_and_its_gate(store, cli):
    put(store, sides([100, 101, 99, 100], [90, 91, 89, 90]), labels={"commit": "abc"})
    asked = ("compare", "test", "--format", "markdown", "--fail-on-regression")
    _, texts = rendered(cli(*asked, "2%", status=1).out)
    assert texts[0] == "mode=b (commit=abc) against the baseline mode=a"
    row = dict(zip(texts[1:8], texts[8:15], strict=True))
    assert (row["baseline"], row["change"], row["outcome"]) == ("100", "-10.0%", "worse")
    assert texts[-1].startswith("FAILED: bandwidth mode=b: a regression of -10.0%")
    assert "**Passed: " in cli(*asked, "20%").out
    assert "different things" in cli(*asked, "2%", "--json", status=2).err


@pytest.mark.parametrize("text", TEXTS)
def test_users_text_adds_no_markup(store, cli, text):
    def shown(word):
        rows = [
            run(params={word: mode, "size": word + size}, repeat=n, metrics={word: rate(value + n)})
            for mode, value in (("a", 100), ("b", 50))
            for size in "xy"
            for n in range(1, 5)
        ]
        rows[-1] |= FAILED | {"reason": word}
        for _ in range(2):
            put(store, rows, name=f"n{word}", labels={"note": word})
        asked = ["--format", "markdown", f"n{word}"]
        return rendered(cli("compare", f"--by={word}", *asked).out + cli("history", *asked).out)

    kinds, texts = shown(text)
    assert kinds == shown("plain")[0]
    assert f"{text.strip()} (MB/s)" in [t.replace("\u200b", "") for t in texts]
    assert not any("@all" in t for t in texts)


def test_tables_show_labels(store, cli):
    old, new = (
        put(store, [run(100 + n, repeat=n) for n in (1, 2, 3)], labels={"commit": commit})
        for commit in ("abc", "def")
    )
    assert "commit=def" in cli("batches").out
    assert "commit=def" in cli("verdicts", "test").out
    asked = ("compare", "test", "--baseline", "test~1")
    assert f"{new} (commit=def) against the baseline {old} (commit=abc)" in cli(*asked).out
    found = cli(*asked, "--json").json
    assert (found["labels"], found["baseline_labels"]) == ({"commit": "def"}, {"commit": "abc"})
