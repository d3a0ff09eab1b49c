import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin_agent.commission.draft import quoted
from tocsin_agent.commission.matching import Place, match
from tocsin_agent.commission.survey import Offer


def matched(tags, addresses):
    found = match(tags, {"plc": [Offer(address) for address in addresses]}).found
    return {tag: place.address for tag, place in found.items()}


@pytest.mark.parametrize(
    ("tag", "address"),
    [
        ("FIT2003", "nsu=urn:plant;s=FIT2003"),
        ("FIT2003", "nsu=urn:plant;s=Channel1.Device1.FIT2003"),
        ("FIT2003", 'nsu=http://www.siemens.com/simatic-s7-opcua;s="Mill_DB"."FIT2003"'),
        ("FIT-2003", "plant/mill/fit_2003"),
        ("FIT2003", "plant/mill#FIT2003"),
        ("FIT2003", "ns=2;s=Mill.FIT2003.PV"),
        ("FIT2003.PV", "plant/FIT2003"),
        ("Mill.Feed rate", "plant/mill/FeedRate"),
        ("Température", "usine#TEMPÉRATURE"),
    ],
)
def test_a_tag_is_known_however_a_system_spells_it(tag, address):
    assert matched([tag], [address, "plant/other", "ns=2;s=FIT2003.SP"]) == {tag: address}


@pytest.mark.parametrize(
    ("tag", "address"),
    [
        ("FIT200", "plant/FIT2003"),
        ("IT2003", "plant/FIT2003"),
        ("FIT2003", "plant/SP_FIT2003"),
        ("FIT2003", "plant/FIT2003/setpoint"),
        ("T1.10", "plant/T11.0"),
        ("Pump1.Speed", "ns=2;s=Pump2.Speed"),
    ],
)
def test_a_neighbour_is_not_taken_for_it(tag, address):
    assert matched([tag], [address]) == {}


def test_a_numbered_node_is_known_by_its_name():
    offers = {"plc": [Offer("nsu=urn:plant;i=7", ("Mill", "FIT2003"))]}
    assert match(["FIT2003"], offers).found == {"FIT2003": Place("plc", "nsu=urn:plant;i=7")}


def test_two_like_tags_do_not_share_an_address():
    assert matched(["FT-1", "FT_1"], ["plant/FT_1"]) == {"FT_1": "plant/FT_1"}


def test_of_two_lines_with_the_same_names_neither_is_guessed():
    addresses = [f"line{n}/{tag}" for n in (1, 2) for tag in "abc"]
    assert matched(list("abcd"), [*addresses, "line1/d"]) == {"d": "line1/d"}


def test_a_name_that_occurs_twice_follows_most_of_the_others():
    assert matched(list("abc"), ["mill/a", "mill/b", "mill/c", "sump/c"])["c"] == "mill/c"


@given(st.text())
def test_any_text_stays_text_in_a_config(text):
    assert tomllib.loads(f"key = {quoted(text)}  # {quoted(text)}") == {"key": text}
