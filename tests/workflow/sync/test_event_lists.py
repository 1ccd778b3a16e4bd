import numpy as np
import pytest
from hypothesis import given, strategies

from configs.errors import UserError
from workflow.sync.event_lists import parse_event_list

EXPECTED = [(1, 2, 2**53 + 1), (316000, 17, 40)]


@pytest.mark.parametrize(
    "text",
    [
        "316000:17:40\n1:2:9007199254740993\n316000:17:40",
        "﻿run:lumi:event\r\n316000:17:40  # the odd one\r\n\r\n 1 : 2 : 9007199254740993\r\n",
        "316000 17 40\n1\t2\t9007199254740993\n",
        "*******\n* 316000 * 17 * 40 *\n* 1 * 2 * 9007199254740993 *\n",
        "Event;met;Run;Lumi\n40;1,5;316000;17\n9007199254740993;2,5;1;2\n",
    ],
)
def test_file_gives_its_distinct_events(tmp_path, text):
    (tmp_path / "events.txt").write_text(text)
    assert parse_event_list([str(tmp_path / "events.txt")]).event_ids.tolist() == EXPECTED


def test_words_give_their_events():
    assert parse_event_list(["316000:17:40,1:2:9007199254740993", "316000:17:40"]).event_ids.tolist() == EXPECTED


@pytest.mark.parametrize(("word", "message"), [("1:2", "'1:2' is not of the form"), ("absent.txt", "can't read")])
def test_invalid_word_is_refused(word, message):
    with pytest.raises(UserError, match=message):
        parse_event_list([word])


EVENT_IDS = strategies.lists(strategies.tuples(*[strategies.integers(0, 2)] * 3), min_size=1, max_size=20)


@given(EVENT_IDS, EVENT_IDS)
def test_membership_equals_that_of_a_set(listed, queried):
    event_list = parse_event_list([":".join(map(str, event_id)) for event_id in listed])
    identity = dict(zip(("run", "luminosityBlock", "event"), np.array(queried, np.uint32).T, strict=True))
    assert event_list.contains_events(identity).tolist() == [event_id in listed for event_id in queried]
    assert event_list.find_listed(identity).tolist() == [event_id in queried for event_id in sorted(set(listed))]
