"""The alert rules and the dashboard's queries, in Prometheus's own evaluator.

tests/engines/test_served.py checks that a server has the metrics that they name.
"""

import subprocess

import pytest
import yaml

from tests.monitoring import ALERTS, PANEL_QUERIES, RULES

# In promtool's notation, `0+6x60` starts at 0 and grows by 6 in each of 60 minutes.
HEALTHY = {
    "up{}": "1x60",
    "live_streams{}": "9x60",
    "waiting_streams{}": "1x60",
    "running_streams{}": "8x60",
    "kv_cache_use_ratio{}": "0.5x60",
    'requests_total{finish_reason="stop"}': "0+1000x60",
    'requests_total{finish_reason="error"}': "0+1x60",
    'http_responses_total{status="200"}': "0+1000x60",
    'http_responses_total{status="400"}': "0+500x60",
    'http_responses_total{status="503"}': "0+1x60",
    'tokens_total{kind="answer"}': "0+9000x60",
    "reasoning_cut_short_total{}": "0+1x60",
    "malformed_calls_total{}": "0x60",
    'call_repairs_total{kind="quote"}': "0+1x60",
    'calls_kept_as_text_total{reason="example"}': "0+500x60",
    'calls_kept_as_text_total{reason="tools_off"}': "0+500x60",
    'calls_kept_as_text_total{reason="no_name"}': "0x60",
    **{
        f'{name}_seconds_bucket{{le="{bound}"}}': "0+1000x60"
        for name in ("time_to_first_token", "time_to_first_answer_token", "time_between_tokens")
        for bound in ("0.05", "30", "+Inf")
    },
}
TROUBLES = {
    "ThinksplitDown": {"up{}": "1x9 0x50", "live_streams{}": "9x9 stale"},
    "ThinksplitRequestsFail": {'requests_total{finish_reason="error"}': "0+50x60"},
    "ThinksplitRefusesOrErrs": {'http_responses_total{status="503"}': "0+200x60"},
    "ThinksplitRequestsWait": {'time_to_first_token_seconds_bucket{le="0.05"}': "0x60"},
    "ThinksplitTokensAreSlow": {'time_between_tokens_seconds_bucket{le="0.05"}': "0x60"},
    "ThinksplitCacheIsFull": {"kv_cache_use_ratio{}": "0.97x60"},
    "ThinksplitReasoningIsCutShort": {"reasoning_cut_short_total{}": "0+200x60"},
    "ThinksplitCallsAreLost": {'calls_kept_as_text_total{reason="no_name"}': "0+50x60"},
}


@pytest.fixture
def evaluate(find_program, tmp_path):
    def evaluate(series, expected):
        """`expected` has the labels of each query's only result, which is 1, or None for none."""
        inputs = [{"series": scraped(name), "values": values} for name, values in series.items()]
        checks = [
            {
                "expr": query,
                "eval_time": "60m",
                "exp_samples": [{"labels": labels, "value": 1}] if labels else [],
            }
            for query, labels in expected.items()
        ]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
        file = tmp_path / "test.yaml"
        file.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
        command = [find_program("promtool"), "test", "rules", file]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return evaluate


def scraped(series):
    name = series if series.startswith("up") else f"thinksplit_{series}"
    model = "" if series.startswith(("up", "http")) else 'model="ensemble",served_name="m",'
    return name.replace("{", '{job="llm",instance="a:9000",' + model)


@pytest.mark.parametrize("alert", [None, *(rule["alert"] for rule in RULES)])
def test_each_trouble_fires_its_own_alert_and_health_fires_none(evaluate, alert):
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    troubles = TROUBLES[alert] if alert else {}
    evaluate(HEALTHY | troubles, {firing: alert and f'{{alertname="{alert}"}}'})


def test_each_panel_has_something_to_draw(evaluate):
    def filled_in(query):
        query = query.replace("$__rate_interval", "5m")
        return query.replace("$served_name", "m").replace("$instance", ".*")

    evaluate(HEALTHY, {f"group({filled_in(query)})": "{}" for query in PANEL_QUERIES})
