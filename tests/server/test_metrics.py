import re
from pathlib import Path

import pytest

from bernstein.api.serving.projection import KEPT_MODELS
from tests.support.api import OPERATOR, Api
from tests.support.calling import BILL
from tests.support.metered import DENIED, calls, metered, scrape
from tests.support.project import step


def counters(samples):
    return {key: number for key, number in samples.items() if key[0].endswith("_total")}


@pytest.mark.slow
def test_metrics_follow_the_work_and_are_the_same_after_a_restart(project, model):
    latch = project.latch("latch")
    flags = ("serve", *metered(project, model), *latch.flags, "--budget=2")
    api = Api(project, *flags)
    api("GET", "/metrics", token=None, status=401)
    text = api("GET", "/metrics", token=OPERATOR, status=200).body.decode()
    documented = re.findall(r"`(bernstein_\w+)`", (Path(__file__).parents[2] / "docs/metrics.md").read_text())
    assert set(re.findall(r"# TYPE (\w+)", text)) == set(documented)
    empty = scrape(api)
    assert (empty["log_sound",], empty["agents",], empty["tasks", "open"]) == (1, 0, 0)
    assert not {"cost_usd_total", "run_charged_usd"} & {key[0] for key in empty}

    name = api.post(calls("local", "local"), DENIED, "echo > a", latch.wait, approval_required=True)
    latch.reached()
    busy = scrape(api)
    assert (busy["agents",], busy["tasks", "in_progress"], busy["runs", "running"]) == (1, 1, 1)
    assert (busy["tokens_total", "input", "local"], busy["tokens_total", "output", "local"]) == (2400, 100)
    assert busy["cost_usd_total", "local", "observed"] == busy["run_charged_usd",] == 2 * BILL / 1e6
    assert (busy["run_budget_usd",], busy["unknown_cost_attempts_total",]) == (2, 0)
    assert busy["denials_total", "connect", "network-not-allowed"] == 1
    assert busy["checkpoint_age_seconds",] <= busy["oldest_agent_age_seconds",]
    token = next((project.root / ".sdd/runtime/agent_tokens").iterdir()).read_text().strip()
    api("GET", "/metrics", token=token, status=403)

    latch.release()
    api.until(name, "pending_approval")
    assert scrape(api)["merge_queue", "awaiting"] == 1
    api("POST", f"/tasks/{name}/approve", {}, status=200)
    api.ended(name)
    api.ended(api.post("exit 1"))
    last = scrape(api)
    assert (last["tasks_settled_total", "done"], last["attempt_failures_total", "agent_exit"]) == (1, 1)
    assert (last["runs_sealed_total", "failed"], last["unknown_cost_attempts_total",]) == (1, 1)
    assert (last["merge_queue", "awaiting"], last["attempts_total",]) == (0, 2)
    assert all(last[key] >= number for key, number in counters(busy).items())
    api.stop()

    again = counters(scrape(api := Api(project, *flags)))
    assert again.pop(("log_records_total",)) == len(project.records()) >= last.pop(("log_records_total",))
    assert again == counters(last)
    (project.audit / "checkpoint").write_text("damaged\n")
    assert scrape(api)["log_sound",] == 0


def test_models_that_an_agent_names_make_a_bounded_set_of_series_and_no_cost(project, model):
    names = ['a"b\\c', *(f"made-up-{number}" for number in range(KEPT_MODELS + 4))]
    project.run(step("a", calls(*names), "echo > a"), flags=metered(project, model))

    samples = scrape(Api(project, "serve", *model.airgap))

    called = {key[1]: number for key, number in samples.items() if key[0] == "unpriced_calls_total"}
    assert called == {**dict.fromkeys(names[:KEPT_MODELS], 1), "other": 5}
    assert [key for key in samples if key[0] == "cost_usd_total"] == []
    assert samples["unknown_cost_attempts_total",] == 1
