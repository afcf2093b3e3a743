from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from backtrail.analysis.price_list import listing_of
from backtrail.analysis.pricing import cost_of, price_run
from backtrail.model.messages import Usage
from backtrail.model.run import Run, Step
from backtrail.settings import Price, Settings
from tests.store.runs import Script

MOMENT = datetime(2026, 3, 2, 12, tzinfo=UTC)


def listed_price(model, **options):
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    options.setdefault("genai_request_timestamp", MOMENT)
    return float(genai_prices.calc_price(usage, model, **options).total_price)


@pytest.fixture
def priced(tmp_path):
    def priced(model, usage=None, at=MOMENT, host=None, **settings):
        step = Step(
            id="1", kind="llm", name=model, started_at=at.timestamp(), usage=usage or Usage(1000, 100)
        )
        step.attrs = {"host": host} if host else {}
        price_run(Run(id="r", trace_id="t", steps=[step]), Settings(home=str(tmp_path), **settings))
        return step

    return priced


def test_remembered_tariffs_give_the_librarys_own_price_for_every_model():
    cases = [
        (MOMENT, 1000),
        (datetime(2025, 1, 5, 20, tzinfo=UTC), 1000),
        (datetime(2026, 12, 1, 2, tzinfo=UTC), 900_000),
    ]
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            listing = listing_of(model)
            for moment, size in cases:
                if tariff := listing.tariff(moment.timestamp()):
                    counts = {
                        "input_tokens": size,
                        "output_tokens": 70,
                        "cache_read_tokens": 600,
                        "cache_write_tokens": 90,
                    }
                    theirs = model.calc_price(
                        genai_prices.Usage(**counts), provider, genai_request_timestamp=moment
                    )
                    ours = cost_of(Usage(**counts), tariff.price(size)) + tariff.per_request
                    assert ours == pytest.approx(float(theirs.total_price), abs=1e-11), (
                        provider.id,
                        model.id,
                    )
                    compared += 1
    assert compared > 3000


def test_cached_tokens_are_counted_once_each_at_their_own_rate(priced):
    usage = Usage(1000, 0, cache_read_tokens=900, cache_write_tokens=90)

    step = priced("m", usage, prices={"m": Price(input=3, output=15, cache_read=0.3, cache_write=3.75)})

    assert step.cost_usd == pytest.approx((10 * 3 + 900 * 0.3 + 90 * 3.75) / 1e6)


@pytest.mark.parametrize("name", ["openai/gpt-4o", "openai:gpt-4o", "GPT-4o", "gateway/team/gpt-4o"])
def test_prefixed_names_resolve(priced, name):
    step = priced(name)

    assert (step.cost_usd, step.attrs["context_window"]) == (pytest.approx(listed_price("gpt-4o")), 128_000)


def test_the_host_says_whose_price_it_is(priced):
    model = "llama-3.3-70b-versatile"

    assert priced(model, host="api.groq.com").cost_usd == pytest.approx(
        listed_price(model, provider_id="groq")
    )
    assert priced("gpt-4o", host="gateway.internal:4000").cost_usd == pytest.approx(listed_price("gpt-4o"))


def test_a_model_that_ollama_runs_does_not_have_the_clouds_price(priced):
    assert priced("deepseek-r1").cost_usd
    assert priced("deepseek-r1", host="localhost:11434").cost_usd is None
    assert priced("ollama_chat/deepseek-r1").cost_usd is None


def test_a_call_is_priced_at_its_own_time(priced):
    before, after = (priced("o3", at=datetime(2025, month, 1, tzinfo=UTC)).cost_usd for month in (5, 7))

    assert before == pytest.approx(5 * after)


def test_unknown_is_unpriced_and_never_free(priced):
    assert priced("house-7b").cost_usd is None
    assert "context_window" not in priced("house-7b").attrs
    assert priced("gpt-4o", Usage()).cost_usd is None
    assert priced("gpt-4o", Usage(10, 1, cache_read_tokens=900)).cost_usd is None


def test_settings_come_before_the_list(priced):
    step = priced("openai/gpt-4o", prices={"GPT-4o": Price(1, 0)}, context_windows={"gpt-4o": 500})

    assert (step.cost_usd, step.attrs["context_window"]) == (0.001, 500)


def test_the_price_list_is_loaded_only_for_a_model_that_is_new(project):
    program = "import backtrail, sys; print(backtrail.load().cost_usd > 0, 'genai_prices' in sys.modules)"
    outputs = []
    for tokens in (1000, 2000):
        Script().llm(tokens=(tokens, 5)).end().write_journal(project.home)
        outputs.append(project.python("-c", program).stdout.split())

    assert outputs == [["True", "True"], ["True", "False"]]
