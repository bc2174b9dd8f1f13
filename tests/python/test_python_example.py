"""The first example, which is also the manual's."""

from pathlib import Path


def test_it_computes_on_after_a_fault(python, transport):
    example = Path(__file__).resolve().parents[2] / "client/examples/recover.py"
    result = python(example, env={"OUTBOARD_TRANSPORT": transport})
    assert result.stdout == "lost the worker: FAULT\n[ 0.  6. 12. 18.]\n"
