"""The queries of the alert rules and of the dashboard."""

import json
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[1] / "deploy" / "monitoring"
ALERTS = FOLDER / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]

_DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in _DASHBOARD["panels"] for target in panel["targets"]]
QUERIES = [
    *(rule["expr"] for rule in RULES),
    *PANEL_QUERIES,
    *(variable["query"] for variable in _DASHBOARD["templating"]["list"]),
]
