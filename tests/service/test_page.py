import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.rig import Rig
from tests.support.browser import browser, page  # noqa: F401
from tests.support.waiting import wait_for

MARKUP = '<img src=x onerror="document.title=1">'
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def rig(tmp_path, broker):
    with Rig(tmp_path, broker, extra="[page]\nport = 0", card={"faults": {MARKUP: "flow"}}) as rig:
        rig.url = rig.agent.status()["page"]
        yield rig


def get(url, **request):
    try:
        with DIRECT.open(urllib.request.Request(url, **request)) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


COLOURS = """[...document.querySelectorAll('*')].flatMap(node => {
    const style = getComputedStyle(node);
    return [style.color, style.backgroundColor, style.borderLeftColor];
}).filter(colour => new Set(colour.match(/\\d+/g).slice(0, 3)).size > 1).length"""


def test_the_page_is_grey_until_an_alarm_and_shows_names_as_text(rig, page):  # noqa: F811
    rig.send(10)
    page.goto(rig.url)
    page.get_by_text("normal", exact=True).wait_for()
    assert page.evaluate(COLOURS) == 0
    rig.agent.must("deploy", "mill", rig.model("other"), "--shadow")
    rig.send(5, flow=20)
    page.get_by_text("shows blockage").wait_for()
    assert page.locator("p.fault").inner_text() == MARKUP
    assert page.locator("figure svg").get_attribute("aria-label") == "flow"
    assert page.evaluate(COLOURS) > 0 and page.locator("img").count() == 0
    assert all(url.startswith(rig.url) for url in page.requested) and not page.errors
    rig.agent.kill()
    page.get_by_text("does not answer").wait_for()


def test_metrics_and_health_follow_the_gateway(rig):
    rig.send(5, flow=20)
    families = text_string_to_metric_families(get(rig.url + "metrics")[1])
    figures = {sample.name: sample.value for family in families for sample in family.samples}
    assert (figures["tocsin_unit_alarm"], figures["tocsin_unit_rows_total"]) == (1, 5)
    assert get(rig.url + "health") == (200, "ok\n")
    rig.broker.stop()
    wait_for(lambda: get(rig.url + "health")[0] == 503)


def test_the_page_is_read_only_and_answers_only_to_its_own_name(rig):
    assert rig.url.startswith("http://127.0.0.1:")
    assert get(rig.url, method="POST")[0] == 501
    assert get(rig.url + "status.json", headers={"Host": "plant.example"})[0] == 421
    assert get(rig.url + "../agent.toml")[0] == 404
