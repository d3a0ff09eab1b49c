"""`tocsin-agent init`: from a model and its sources to a config."""

import asyncio
import tomllib
from collections.abc import Callable, Mapping, Sequence

from tocsin_agent.commission.draft import Draft, quoted
from tocsin_agent.commission.matching import Matches, likenesses, match
from tocsin_agent.commission.options import checked
from tocsin_agent.commission.survey import Offer, Survey
from tocsin_agent.files import write_atomically
from tocsin_schemas.config import Config
from tocsin_schemas.connections import Source

_OWN_TOPICS = "tocsin/"


def write_config(draft: Draft, survey: Survey, say: Callable[[str], None]) -> dict[str, str]:
    """Return why each tag without a match has none."""
    tags = draft.card.tags
    # A wrong name or URL should show before the wait for a broker, not after it.
    config = checked(tomllib.loads(draft.text(match((), {}), dict.fromkeys(tags, ""))), Config)
    if not all(source.is_opcua for source in config.sources.values()):
        say(f"Listening for {survey.seconds:g} s (--seconds)...")
    offers = asyncio.run(_offers(draft, survey))
    matches = match(tags, offers)
    doubts = _doubts(tags, matches, offers)
    draft.path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(draft.path, draft.text(matches, doubts).encode())
    return doubts


async def _offers(draft: Draft, survey: Survey) -> dict[str, list[Offer]]:
    sources = [checked(keys, Source) for keys in draft.sources.values()]
    found = await asyncio.gather(*(survey.offers(None, each, values=False) for each in sources))
    return {
        name: [offer for offer in offers if not offer.address.startswith(_OWN_TOPICS)]
        for name, offers in zip(draft.sources, found, strict=True)
    }


def _doubts(
    tags: Sequence[str], matches: Matches, offers: Mapping[str, list[Offer]]
) -> dict[str, str]:
    taken = {place.address for place in matches.found.values()}
    free = [offer for each in offers.values() for offer in each if offer.address not in taken]
    lost = [tag for tag in tags if tag not in matches.found and tag not in matches.ambiguous]
    alike = likenesses(lost, free)
    doubts = {
        tag: "not found" + (f"; the nearest is {quoted(alike[tag])}" if tag in alike else "")
        for tag in lost
    }
    for tag, places in matches.ambiguous.items():
        listed = " or ".join(quoted(place.address) for place in places[:3])
        doubts[tag] = f"could be {listed}" + (f" or {len(places) - 3} more" if places[3:] else "")
    return doubts
