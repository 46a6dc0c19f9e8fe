import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelprof.linux import PerfEventDescriptor, PerfEventsError, events, register_event
from otelprof.linux.grammar import MAX_LENGTH, parse


def groups(*args):
    return [(g.group_name, g.source, g.event_names, g.pinned) for g in parse(*args).groups]


def test_groups_keep_the_order_in_which_they_appear():
    assert groups("cache_misses,{instructions,cycles}!,branch_misses!,{page_faults}") == [
        ("singleton-cache_misses", "singleton", ["cache_misses"], False),
        ("explicit-0", "explicit", ["instructions", "cycles"], True),
        ("singleton-branch_misses", "singleton", ["branch_misses"], True),
        ("explicit-1", "explicit", ["page_faults"], False),
    ]


def test_blanks_around_anything_are_ignored():
    assert groups(" {\tcycles ,\r\ninstructions } ! , cs !\n") == groups("{cycles,instructions}!,cs!")


def test_auto_grouping_leaves_pinned_and_braced_events_and_raw_codes_alone():
    assert groups("instructions!,cycles,cache_misses,{branch_misses},r1c2,cache_references", True, 4) == [
        ("singleton-instructions", "singleton", ["instructions"], True),
        ("auto-compute", "auto", ["cycles"], False),
        ("auto-cache", "auto", ["cache_misses", "cache_references"], False),
        ("explicit-0", "explicit", ["branch_misses"], False),
        ("singleton-r1c2", "singleton", ["r1c2"], False),
    ]


def test_the_size_cap_splits_only_automatic_groups():
    assert groups("cycles,{cache_misses,cache_references},instructions,branch_misses", True, 1) == [
        ("auto-compute-0", "auto", ["cycles"], False),
        ("explicit-0", "explicit", ["cache_misses", "cache_references"], False),
        ("auto-branch", "auto", ["branch_misses"], False),
        ("auto-compute-1", "auto", ["instructions"], False),
    ]


@pytest.mark.parametrize(
    ("marked", "problem"),
    [
        ("^", "no events"),
        ("  ^", "no events"),
        ("cycles ^cs", "comma missing between events"),
        ("{cycles ^cs}", "comma missing between events"),
        ("^Cycles", "did you mean 'cycles'"),
        ("cs,^instrutions", "did you mean 'instructions'"),
        ("^page-fault", "did you mean 'page_faults'"),
        ("^cycles:u", "modifiers"),
        ("^zzzz", "otelprof doctor"),
        ("{cycles,cs},^cpu-cycles", "duplicate event 'cycles'"),
        ("^,cs", "empty event"),
        ("cs,^,cycles", "empty event"),
        ("cs^,", "trailing comma"),
        ("{cs}^, ", "trailing comma"),
        ("{^}", "empty event in group"),
        ("{cs,^}", "empty event in group"),
        ("{^,cs}", "empty event in group"),
        ("{^{cs}}", "do not nest"),
        ("{cs,^{cycles}}", "do not nest"),
        ("cs^{cycles}", "comma missing before group"),
        ("{cs}^cycles", "comma missing after group"),
        ("{cs}^{cycles}", "comma missing after group"),
        ("{cs}^}", "unmatched closing brace"),
        ("cs^}", "unmatched closing brace"),
        ("cycles,^{cs", "missing closing brace"),
        ("{cs^!,cycles}", "after the group's closing brace"),
        ("{cs,cycles^!}", "after the group's closing brace"),
        ("^!", "nothing to pin"),
        ("^!cs", "nothing to pin"),
        ("^!{cs}", "nothing to pin"),
        ("cs!^!", "duplicate pin"),
        ("{cs}!^!", "duplicate pin"),
        ("cs!^cycles", "comma missing"),
        ("unknown,cs^,", "trailing comma"),
    ],
)
def test_errors_point_at_the_character(marked, problem):
    text, position = marked.replace("^", ""), marked.index("^")
    with pytest.raises(PerfEventsError, match=re.escape(problem)) as caught:
        parse(text)
    first, shown, pointer = str(caught.value).split("\n")
    assert f"character {position + 1}:" in first
    assert (shown, pointer) == (f"  {text}", " " * (2 + position) + "^")


KNOWN = sorted(events.known_events())
SIGNS = st.sampled_from("{},! ")
BLANKS = st.text(" \t\r\n", max_size=2)
SIZE_CAPS = st.none() | st.integers(1, 3)


@st.composite
def valid_lists(draw):
    """Text that obeys the grammar, and the (names, braced, pinned) of each of its items."""
    names = draw(st.lists(st.sampled_from([*KNOWN, "r1c2"]), min_size=1, max_size=8, unique=True))
    items, tokens = [], []
    while names:
        braced, pinned = draw(st.booleans()), draw(st.booleans())
        size = draw(st.integers(1, 3)) if braced else 1
        members, names = names[:size], names[size:]
        items.append((members, braced, pinned))
        inner = [token for name in members for token in (",", name.replace("_", draw(st.sampled_from("_-"))))][1:]
        tokens += [",", *(["{", *inner, "}"] if braced else inner), *"!" * pinned]
    return "".join(draw(BLANKS) + token for token in tokens[1:]) + draw(BLANKS), items


@st.composite
def damaged_lists(draw):
    text, _ = draw(valid_lists())
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(SIGNS | st.text(max_size=2)) + text[at + draw(st.integers(0, 3)) :]


@given(valid_lists(), st.booleans(), SIZE_CAPS)
def test_any_valid_list_keeps_its_events_braces_and_pins(listed, auto_group, max_size):
    text, items = listed
    found = groups(text, auto_group, max_size)
    as_listed = [(names, source == "explicit", pinned) for _, source, names, pinned in found if source != "auto"]
    automatic = [names for _, source, names, _ in found if source == "auto"]
    loose = [item for item in items if auto_group and item[1:] == (False, False) and item[0] != ["r1c2"]]
    assert as_listed == [item for item in items if item not in loose]
    assert sorted(name for names in automatic for name in names) == sorted(names[0] for names, _, _ in loose)
    for names in automatic:
        assert len(names) <= (max_size or len(names))
        assert len({events.find_event(name).auto_group for name in names}) == 1
    assert len({group_name for group_name, *_ in found}) == len(found)


@settings(max_examples=200)
@given(
    st.text(st.characters(exclude_categories=()))
    | st.lists(SIGNS | st.sampled_from(["cycles", "cs", "r1", "x", "\x1b", "é", "\ud800"])).map("".join)
    | damaged_lists(),
    st.booleans(),
    SIZE_CAPS,
)
def test_any_text_gives_a_plan_or_a_printable_error(text, auto_group, max_size):
    try:
        plan = parse(text, auto_group, max_size)
    except PerfEventsError as error:
        first, shown, pointer = str(error).split("\n")
        assert (first + shown + pointer).isprintable()
        position = int(re.match(r"events, character (\d+): ", first)[1]) - 1
        assert shown[len(pointer) - 1 :][:1] == "".join(c if c.isprintable() else " " for c in text[position:][:1])
    else:
        assert sorted(name for group in plan.groups for name in group.event_names) == sorted(plan.events)


def test_long_input_gets_a_short_error():
    for text in ("{" * MAX_LENGTH, "x" * MAX_LENGTH, "cs," * MAX_LENGTH):
        with pytest.raises(PerfEventsError) as caught:
            parse(text)
        assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("spelling", "name", "type", "config"),
    [
        ("cpu-cycles", "cycles", 0, 0),
        ("instructions", "instructions", 0, 1),
        ("cache-references", "cache_references", 0, 2),
        ("cache_misses", "cache_misses", 0, 3),
        ("branches", "branch_instructions", 0, 4),
        ("branch-misses", "branch_misses", 0, 5),
        ("ref-cycles", "ref_cycles", 0, 9),
        ("page-faults", "page_faults", 1, 2),
        ("major-faults", "major_faults", 1, 6),
        ("L1-dcache-load-misses", "l1_dcache_load_misses", 3, 0x10000),
        ("LLC-stores", "llc_stores", 3, 0x102),
        ("dTLB-prefetch-misses", "dtlb_prefetch_misses", 3, 0x10203),
        ("r01C2", "r1c2", 4, 0x1C2),
    ],
)
def test_names_have_the_kernels_numbers(spelling, name, type, config):
    assert {found: (e.type, e.config) for found, e in parse(spelling).events.items()} == {name: (type, config)}


def test_users_add_their_own_events(monkeypatch):
    monkeypatch.setattr(events, "_table", events.known_events())
    for _ in range(2):
        register_event("fp-ops", 4, 0x3C7, "compute")
    assert parse("fp_ops").events == {"fp_ops": PerfEventDescriptor(4, 0x3C7, "compute")}
    assert groups("cycles,fp-ops", True) == [("auto-compute", "auto", ["cycles", "fp_ops"], False)]


@pytest.mark.parametrize(
    "definition",
    [("cycles", 4, 1), ("cs", 4, 1), ("r10", 4, 1), ("estimated", 4, 1), ("a,b", 4, 1), ("a", -1, 1), ("a", 4, 2**64)],
)
def test_bad_definitions_are_refused(definition):
    with pytest.raises(PerfEventsError):
        register_event(*definition)
