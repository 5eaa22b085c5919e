import getopt
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal_submit.options import Option
from shoal_syntax.filenames import fill_pattern
from shoal_syntax.getopt import Getopt, UsageError
from shoal_syntax.scripts import as_typed, read_directives
from shoal_syntax.text import from_bytes, printable, to_bytes

SPELLINGS = ("-H --hold", "-t --time=T", "-m --time-min=T", "-d --dependency=D")
PARSER = Getopt(Option(spelling, "") for spelling in SPELLINGS)
WORDS = [
    "-H",
    "-Ht5",
    "-t",
    "--time",
    "--time=1",
    "--ti",
    "--time-",
    "--ho",
    "--hold=1",
    "--",
    "x",
    "-",
]


def parsed(words):
    found, operands = PARSER.parse(words)
    return [(option.name, value or "") for option, value in found], operands


@given(st.lists(st.sampled_from(WORDS), max_size=6))
def test_options_are_read_as_the_standard_library_reads_them(words):
    try:
        found, operands = getopt.gnu_getopt(words, "Ht:", ["hold", "time=", "time-min="])
    except getopt.GetoptError:
        with pytest.raises(UsageError):
            parsed(words)
        return
    long = {"-H": "--hold", "-t": "--time"}
    assert parsed(words) == ([(long.get(name, name), value) for name, value in found], operands)


@pytest.mark.parametrize(
    "word", ["\u2013dependency=1", "\u2014dep=1", "\u2013\u2013dep=1", "\u2013d1"]
)
def test_a_typeset_dash_starts_an_option(word):
    assert parsed([word]) == ([("--dependency", "1")], [])


@given(st.lists(st.text(st.characters(min_codepoint=32, max_codepoint=0x24F), max_size=8)))
def test_quoted_directive_words_read_back(words):
    script = f"#!/bin/sh\n#SBATCH {shlex.join(words)} # comment\n".encode()
    assert read_directives(script).lines == [(2, words)]


def test_directives_as_pasted():
    script = "#!/bin/sh\n\u00a0\n#SBATCH\u00a0-J \u201cmy job\u201d\n #SBATCH -H\ntrue\n".encode()
    found = read_directives(script)
    assert (found.lines, found.ignored_line) == ([(3, ["-J", "my job"])], 4)


def test_carriage_returns_are_kept_in_a_script_that_is_not_from_windows():
    assert as_typed(b"\xef\xbb\xbf#!/bin/sh\r\ntrue\r\n") == b"#!/bin/sh\ntrue\n"
    assert as_typed(b"#!/bin/sh\necho a\r\n") == b"#!/bin/sh\necho a\r\n"


@given(st.binary())
def test_any_bytes_can_be_stored_shown_and_restored(raw):
    text = from_bytes(raw)
    assert to_bytes(text.encode().decode()) == raw
    assert not set(printable(text)) & set("\0\a\b\n\r\x1b\x9b")


def test_file_name_patterns():
    job = {"job": 12, "array": 7, "task": 13, "name": "x", "user": "u", "node": "n1"}
    assert fill_pattern("%A_%3a.%b.%j.%N.%x.%s.%%.%q", **job) == "7_013.3.12.n1.x.batch.%.%q"
    assert fill_pattern("a\\%j", **job) == "a%j"
