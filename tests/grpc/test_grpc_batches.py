"""What the .proto files promise of sequences, of Feed, and of calls that are in flight at once."""

import queue

import pytest
from grpc_client import (
    MIB,
    PATIENCE_SECONDS,
    clear_error,
    copy,
    eventually,
    fails,
    fill,
    read,
    replay,
    words,
    write,
)

from outboard.v1.command_pb2 import Command
from outboard.v1.outboard_pb2 import SubmitRequest


def create(session, *commands):
    name = next(session.names)
    assert not session.CreateSequence(sequence=name, commands=commands).ends_with_epoch
    return name


def test_a_replay_takes_a_number_for_each_command_and_is_not_repeated(session):
    counter = session.allocate(4)
    name = create(session, *[session.launch("increment", counter)] * 5)
    commands = [replay(name, 5), session.launch("mix", counter, 0), replay(name, 5)]
    for count in (1, 3, 3):
        last = session.Submit(stream=30, first_number=1, commands=commands[:count]).last
    assert last.number == 11
    session.Wait(mark=last)
    assert session.word(counter) == 5 * 31 + 5
    with fails("FAILED_PRECONDITION", "some of a replay's numbers"):
        session.Submit(stream=30, first_number=9, commands=commands)


def test_a_repeated_sequence_is_made_once(session):
    commands = [fill(session.allocate(4), 4)]
    name = create(session, *commands)
    held = session.describe().module_bytes
    session.CreateSequence(sequence=name, commands=commands)
    assert session.describe().module_bytes == held
    with fails("ALREADY_EXISTS"):
        session.CreateSequence(sequence=name, commands=commands * 2)
    session.ReleaseSequence(sequence=name)
    eventually(lambda: session.describe().module_bytes < held)  # Once the worker lets go.
    with fails("NOT_FOUND"):
        session.ReleaseSequence(sequence=name)


def test_a_wrong_sequence_is_refused_with_its_command(session):
    word = session.allocate(4)
    good = fill(word, 4)
    huge = Command(launch={"kernel": 1, "arguments": bytes(MIB)})
    for commands, code, fact in [
        ([], "INVALID_ARGUMENT", "needs a command"),
        ([good, write(word, words(1))], "INVALID_ARGUMENT", "command 2"),
        ([replay(1, 1)], "INVALID_ARGUMENT", "command 1"),
        ([good, good, copy(word, 64, 4)], "INVALID_ARGUMENT", "command 3"),
        ([Command(launch={"kernel": 999})], "NOT_FOUND", "kernel 999"),
        ([good] * 4097, "RESOURCE_EXHAUSTED", "4096"),
        ([huge], "RESOURCE_EXHAUSTED", str(MIB)),
    ]:
        with fails(code, fact):
            session.CreateSequence(sequence=999_999, commands=commands)
    with fails("NOT_FOUND", "no sequence 999999"):
        session.run(replay(999_999, 3))
    session.run(clear_error())


@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_replay_of_the_wrong_length_runs_nothing(session, length):
    counter = session.allocate(4)
    name = create(session, *[session.launch("increment", counter)] * 2)
    with fails("INVALID_ARGUMENT", f"has 2 commands, not {length}"):
        session.run(replay(name, length))
    session.run(clear_error())
    assert session.word(counter) == 0


def test_a_replay_runs_nothing_once_a_buffer_of_its_sequence_is_freed(session):
    counter, buffer = session.allocate(4), next(session.names)
    address = session.Allocate(buffer=buffer, size=4).buffer.address
    name = create(session, session.launch("increment", counter), fill(address, 4))
    session.submit(replay(name, 2))
    session.Free(buffer=buffer)
    with fails("INVALID_ARGUMENT", "command 2 of the sequence"):
        session.run(replay(name, 2))
    session.run(clear_error())
    assert session.word(counter) == 1


def test_feed_answers_only_requests_without_commands_and_ends_at_a_failure(session, api):
    word = session.allocate(4)
    requests = queue.SimpleQueue()
    answers = api.stub.Feed(
        iter(requests.get, None), metadata=api.metadata, timeout=PATIENCE_SECONDS
    )

    def send(number, *commands):
        fields = {"session": session.id, "stream": 31, "first_number": number}
        requests.put(SubmitRequest(commands=commands, **fields))

    expected = 0
    for number in range(1, 101):
        send(number, session.launch("mix", word, number))
        expected = (expected * 31 + number) % 2**32
    send(101, read(word, 4))
    send(102)
    answer = next(answers)
    assert answer.last.number == 101
    assert 3 * MIB < answer.room <= 4 * MIB
    assert session.Fetch(read=answer.last).data == words(expected)

    send(103, clear_error())
    with fails("FAILED_PRECONDITION", "gap"):
        next(answers)
    requests.put(None)


def test_room_shrinks_by_what_waits_in_the_queue(session):
    pause = Command(pause={})
    command = fill(session.allocate(4), 4)
    room = session.Submit(stream=32, first_number=1, commands=[pause]).room
    less = session.Submit(stream=32, first_number=2, commands=[command] * 10).room
    assert room - less == 10 * (command.ByteSize() + 256)
    session.run(Command(resume={"stream": 32, "through": 1}))
