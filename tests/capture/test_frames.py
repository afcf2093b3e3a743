import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from backtrail.capture.frames import fill_in
from backtrail.capture.responses import served_chunks
from backtrail.model.wire import WireResponse


def framed(chunks, content_type="text/event-stream", *, from_model=True):
    response = WireResponse(200, [("Content-Type", content_type)], [])
    fill_in(response, chunks, range(len(chunks)), from_model=from_model)
    return response


@given(st.lists(st.text(), min_size=1), st.sampled_from(["\n\n", "\r\n\r\n"]), st.booleans(), st.data())
def test_frames_end_where_events_do_wherever_the_network_cuts(texts, ending, escaped, data):
    body = "".join(f"data: {json.dumps(text, ensure_ascii=escaped)}{ending}" for text in texts).encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(body)))) | {0, len(body)})
    response = framed([body[start:stop] for start, stop in pairwise(cuts)])
    assert [frame.payload() for frame in response.frames] == texts


def test_a_frame_has_the_time_of_its_last_chunk_and_half_a_character_is_dropped():
    frames = framed([b"data: 1\n", b"\ndata: 2\n\nda", b"ta: 3\n\n", "data: 北".encode()[:-1]]).frames
    assert [(frame.ms, frame.text.strip()) for frame in frames] == [
        (1, "data: 1"),
        (1, "data: 2"),
        (2, "data: 3"),
        (3, "data:"),
    ]


def test_text_that_only_looks_like_an_escape_is_left_alone():
    assert framed([rb"C:\Ubeef \u12"], "text/html").text == r"C:\Ubeef \u12"


def test_chinese_is_kept_as_typed_but_no_line_break_is_made():
    (frame,) = framed([rb'data: "\u5317\u4eac \ud83d\ude00 \\u5317 \u2028 \ud83d"' + b"\n\n"]).frames
    assert frame.text == 'data: "北京 😀 ' + r'\\u5317 \u2028 \ud83d"' + "\n\n"


@given(st.binary(min_size=1), st.sampled_from(["text/plain", "image/png", "text/event-stream"]))
def test_a_body_that_is_no_json_is_served_byte_for_byte(body, content_type):
    response = framed([body + b"\n\n"], content_type, from_model=False)
    assert b"".join(served_chunks(response)) == body + b"\n\n"
