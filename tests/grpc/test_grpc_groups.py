"""What a group's worker itself checks, for a client that checks nothing."""

from grpc_client import copy, fails, fill, words, write


def test_a_members_copies_cannot_reach_anothers_memory(open_session):
    owner, other = open_session(group="copies"), open_session(group="copies")
    assert owner.describe().worker_pid == other.describe().worker_pid
    theirs, own = owner.allocate(8), other.allocate(8)
    owner.run(write(theirs, words(7, 8)))

    with fails("INVALID_ARGUMENT"):
        other.fetch(theirs, 8, stream=1)
    commands = [
        write(theirs, words(0)),
        fill(theirs, 8),
        copy(theirs, own, 8),
        copy(own, theirs, 8),
    ]
    for stream, command in enumerate(commands, start=2):
        with fails("INVALID_ARGUMENT"):
            other.run(command, stream=stream)
    assert owner.fetch(theirs, 8) == words(7, 8)
    assert other.fetch(own, 8) == words(0, 0)


def test_a_member_cannot_launch_anothers_kernel(open_session, module_path):
    owner, other = open_session(group="copies"), open_session(group="copies")
    owner.load_kernels(module_path("tests/survivor"))
    other.kernels["multiply_table"] = owner.kernels["multiply_table"]
    with fails("NOT_FOUND"):
        other.run(other.launch("multiply_table"))
    owner.run(owner.launch("multiply_table"))
