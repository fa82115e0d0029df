"""Applies backspaces and escape codes to text, as a terminal would.

A full emulator such as pyte wraps long lines and handles each character by itself, which is far
too slow for a log. Here plain lines are only passed on.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

LINE_LIMIT = 1 << 16
# The size of the pty that a host gives to programs.
_ROWS, _COLUMNS = 50, 200
_BATCH = 128

_CSI = r"(?:\x1b\[|\x9b)"
# Colours, modes, character sets, titles, links and bells: all that leaves the text in place.
_INERT = re.compile(
    rf"{_CSI}(?:[0-9;:]{{0,64}}m|[<-?][0-?]{{0,64}}[ -/]{{0,4}}[@-~])"
    r"|\x1b[\]P^_X][^\x07\x1b\r\n]*(?:\x1b\\)?"
    r"|\x1b[ -/]{1,4}[0-~]|[\x07\x0e\x0f\ufeff]"
)
# Full-screen programs switch to a second screen and back; the text of both is kept.
_OTHER_SCREEN = re.compile(rf"{_CSI}\?(?:47|1047|1049)[hl]")
_MOVE = re.compile(
    rf"{_CSI}(?P<numbers>[0-9;:]{{0,64}})[ -/]{{0,4}}(?P<csi>[@-~])|\x1b(?P<escape>[0-Z\\-~])"
    r"|[\b\r\n]"
)
_SPECIAL = re.compile(r"[\x07\b\x0e\x0f\r\x1b\x9b\ufeff]")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64})?[ -/]{0,4}\Z")
# Two-character codes, as the control sequences that do the same.
_ESCAPES = {"7": "s", "8": "u", "M": "A", "E": "E", "D": "B"}


def shown(pieces: Iterable[str]) -> Iterator[str]:
    """The lines that the pieces leave on a terminal and in its scrollback."""
    screen, held = _Screen(), ""
    pieces = iter(pieces)
    while batch := list(islice(pieces, _BATCH)):
        if held or not screen.take_plain(batch):
            for piece in batch:
                text, held = held + piece, ""
                if len(piece) == LINE_LIMIT and (cut := _UNFINISHED.search(text, len(text) - 80)):
                    text, held = text[: cut.start()], cut[0]
                screen.feed(text)
        yield from screen.gone
        screen.gone.clear()
    screen.clear(at_end=True)
    yield from screen.gone


class _Screen:
    def __init__(self) -> None:
        # Lines that the cursor can no longer reach.
        self.gone: list[str] = []
        self._rows = [""]
        self._row = self._column = 0
        # The saved row is counted from the first line, so that it scrolls with its text.
        self._scrolled, self._saved = 0, (0, 0)
        # The last move was a carriage return.
        self._returned = False
        # The last move was to a place on the screen, and not by some lines up or down.
        self._homed = False

    def take_plain(self, lines: list[str]) -> bool:
        """Add whole lines with no codes below the others. False if they are anything else."""
        text = "".join(lines)
        is_fresh = not (self._column or self._rows[-1]) and self._row == len(self._rows) - 1
        if not is_fresh or text.count("\n") != len(lines) or _SPECIAL.search(text):
            return False
        self._rows[-1:] = text.split("\n")
        self._row, self._returned = len(self._rows) - 1, False
        self._scroll()
        return True

    def feed(self, text: str) -> None:
        text = _INERT.sub("", _OTHER_SCREEN.sub("\x1bc", text)).replace("\r\n", "\n")
        if text.endswith("\n") and self.take_plain([text]):
            return
        start = 0
        for move in _MOVE.finditer(text):
            self._write(text[start : move.start()])
            self._apply(move)
            start = move.end()
        self._write(text[start:])

    def clear(self, *, at_end: bool = False) -> None:
        """Start an empty screen, and keep the lines of the old one."""
        *whole, last = self._rows
        self.gone += [row + "\n" for row in whole]
        if last:
            self.gone.append(last if at_end and not self._returned else last + "\n")
        self._scrolled += len(self._rows)
        self._rows, self._row = [""], 0

    def _write(self, text: str) -> None:
        if not text:
            return
        if self._returned and self._rows[-1] and self._row == len(self._rows) - 1:
            # A bare carriage return is also a line end, in files from some editors.
            self._new_line()
        self._returned = False
        row, end = self._rows[self._row].ljust(self._column), self._column + len(text)
        self._rows[self._row], self._column = row[: self._column] + text + row[end:], end
        if max(len(row), end) >= LINE_LIMIT:
            del self._rows[self._row + 1 :]
            self.clear(at_end=True)
            self._column = 0

    def _new_line(self) -> None:
        self._row, self._column, self._returned = self._row + 1, 0, False
        if self._row == len(self._rows):
            self._rows.append("")
            self._scroll()

    def _scroll(self) -> None:
        if (excess := len(self._rows) - _ROWS) > 0:
            self.gone += [row + "\n" for row in self._rows[:excess]]
            del self._rows[:excess]
            self._row, self._scrolled = self._row - excess, self._scrolled + excess

    def _go(self, row: int, column: int) -> None:
        self._row, self._returned = min(max(row, 0), _ROWS - 1), False
        self._rows += [""] * (self._row + 1 - len(self._rows))
        self._column = min(max(column, 0), max(len(self._rows[self._row]), _COLUMNS - 1))

    def _apply(self, move: re.Match[str]) -> None:
        if move[0] == "\n":
            self._new_line()
        elif move[0] == "\r":
            self._column, self._returned = 0, True
        elif move[0] == "\b":
            self._column = max(self._column - 1, 0)
        elif move["escape"] == "c":
            self.clear()
            self._column = 0
        else:
            first, second, *_ = (int(n or 0) for n in re.split("[;:]", f"{move['numbers'] or ''};"))
            code = move["csi"] or _ESCAPES.get(move["escape"], "")
            if code in ("J", "K", "P", "X", "@"):
                self._edit(code, first)
            else:
                self._move(code, first or 1, second or 1)

    def _move(self, code: str, first: int, second: int) -> None:
        row, column, self._homed = self._row, self._column, code in ("H", "f")
        if code == "s":
            self._saved = (self._scrolled + row, column)
        elif place := {
            "A": (row - first, column),
            "B": (row + first, column),
            "C": (row, column + first),
            "D": (row, column - first),
            "E": (row + first, 0),
            "F": (row - first, 0),
            "G": (row, first - 1),
            "`": (row, first - 1),
            "H": (first - 1, second - 1),
            "f": (first - 1, second - 1),
            "d": (first - 1, column),
            "u": (self._saved[0] - self._scrolled, self._saved[1]),
        }.get(code):
            self._go(*place)

    def _edit(self, code: str, number: int) -> None:
        """Erase on the screen (J) or the line (K), or blank (X), delete (P) or insert (@)."""
        # From the top left corner, erasing downwards clears the screen too.
        if code == "J" and (
            number == 2 or (number, self._row, self._column, self._homed) == (0, 0, 0, True)
        ):
            self.clear()
            return
        row, column, count = self._rows[self._row], self._column, min(number or 1, _COLUMNS)
        match code, number:
            case "J" | "K", 0:
                row = row[:column]
                if code == "J":
                    del self._rows[self._row + 1 :]
            case "J" | "K", 1:
                row = _blanked(row, max(column - _COLUMNS, 0), column + 1)
            case "K", 2:
                row = ""
            case "X", _:
                row = _blanked(row, column, column + count)
            case "P", _:
                row = row[:column] + row[column + count :]
            case "@", _ if column < len(row) < LINE_LIMIT:
                row = row[:column] + " " * count + row[column:]
        self._rows[self._row] = row


def _blanked(row: str, start: int, end: int) -> str:
    return row[:start] + " " * len(row[start:end]) + row[end:]
