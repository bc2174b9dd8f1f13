"""The first example, and the manual's."""

from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]


def test_it_computes_on_after_a_fault(python, transport):
    example = SOURCE / "client/examples/recover.py"
    result = python(example, env={"OUTBOARD_TRANSPORT": transport})
    assert result.stdout == "lost the worker: FAULT\n[ 0.  6. 12. 18.]\n"


def test_the_manuals_first_program_prints_what_it_says(python):
    manual = (SOURCE / "docs/python.md").read_text()
    program = manual.split("```python\n")[1].split("```")[0]
    assert python("-c", program).stdout == program.rpartition("# ")[2]
