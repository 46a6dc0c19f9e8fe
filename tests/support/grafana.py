"""What can be checked of a dashboard without Grafana: its types, and its queries."""

import json
import re
import subprocess
import time

from tests.support import tools

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(tools.ROOT.glob("dashboards/*.json"))}
PANELS = {panel["title"]: (dashboard, panel) for dashboard in DASHBOARDS.values() for panel in dashboard["panels"]}

_MODULES = tools.ROOT / ".tools/npm/node_modules"
# TypeScript wants an enum's member where JSON has only its value.
_AS_JSON = """
type Json<T> =
  unknown extends T ? T :
  T extends string ? `${T}` :
  T extends ReadonlyArray<infer Item> ? Array<Json<Item>> :
  T extends object ? { [Key in keyof T]: Json<T[Key]> } :
  T;
"""


def type_errors(folder, *dashboards):
    """What the TypeScript compiler says of the dashboards, given Grafana's own types; empty if they conform."""
    tools.program("node")
    if not (_MODULES / "@grafana/schema").exists():
        tools.missing("@grafana/schema")
    (folder / "node_modules").symlink_to(_MODULES.resolve())

    claims = [("schema.Dashboard", dashboard | {"panels": []}) for dashboard in dashboards]
    lines = ["import type * as schema from '@grafana/schema';", _AS_JSON]
    panels = [panel for dashboard in dashboards for panel in dashboard["panels"]]
    for kind in {panel["type"] for panel in panels}:
        module = f"./node_modules/@grafana/schema/dist/types/raw/composable/{kind}/panelcfg/x/types.gen"
        lines.append(f"import type * as {kind} from '{module}';")
    for panel in panels:
        claims += [("schema.Panel", panel), (f"Partial<{panel['type']}.Options>", panel["options"])]
        if custom := panel["fieldConfig"]["defaults"].get("custom"):
            claims.append((f"Partial<{panel['type']}.FieldConfig>", custom))
    lines += [f"({json.dumps(value)}) satisfies Json<{kind}>;" for kind, value in claims]
    (folder / "check.ts").write_text("\n".join(lines))

    flags = ["--noEmit", "--strict", "--skipLibCheck", "--lib", "es2020", "--module", "preserve"]
    done = subprocess.run([_MODULES / ".bin/tsc", *flags, "check.ts"], cwd=folder, capture_output=True, text=True)
    return f"{done.returncode}: {done.stdout}{done.stderr}" if done.returncode else ""


def expand(dashboard, text, rate_interval, **chosen):
    """A query as Grafana sends it. Variables that are not `chosen` are at "All"; `$1` is no variable."""
    values = {variable["name"]: variable.get("allValue") for variable in dashboard["templating"]["list"]}
    values |= {"__rate_interval": rate_interval, "__range": "15m"} | chosen
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], text)


def choices(prometheus, dashboard, **chosen):
    """What each of the dashboard's query variables offers."""
    offered = {}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] != "query":
            continue
        query = expand(dashboard, variable["query"], "", **chosen)
        if names := re.fullmatch(r"label_names\((\w+)\)", query):  # Grafana takes a part of a name, and no selector
            found = prometheus.get("labels", **{"match[]": f'{{__name__=~".*{names[1]}.*"}}'})
        else:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            found = prometheus.get(f"label/{label}/values", **{"match[]": selector})
        offered[variable["name"]] = {text for text in found if re.search(variable.get("regex", "//")[1:-1], text)}
    return offered


def shown(prometheus, title, at, rate_interval, **chosen):
    """The values of the panel's series at one time, by their legends."""
    dashboard, panel = PANELS[title]
    series = [
        (_legend(expand(dashboard, target["legendFormat"], "", **chosen), labels), value)
        for target in panel["targets"]
        for labels, value in prometheus.query(expand(dashboard, target["expr"], rate_interval, **chosen), time=at)
    ]
    assert len(dict(series)) == len(series), series
    return dict(series)


def dots(prometheus, title, **chosen):
    """The panel's exemplars, each with the labels of its series."""
    dashboard, panel = PANELS[title]
    [query] = [expand(dashboard, target["expr"], "1m", **chosen) for target in panel["targets"] if target["exemplar"]]
    found = prometheus.get("query_exemplars", query=query) or ()
    return [(series["seriesLabels"], exemplar) for series in found for exemplar in series["exemplars"]]


def without_data(prometheus, rate_interval):
    """The titles of the panels, and the names of the variables, for which Prometheus has nothing."""
    empty = set()
    for stem, dashboard in DASHBOARDS.items():
        offers = choices(prometheus, dashboard, label="instance")
        empty |= {f"{stem}: ${name}" for name, offered in offers.items() if not offered}
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                if not _has_data(prometheus, target, expand(dashboard, target["expr"], rate_interval)):
                    empty.add(panel["title"])
    return empty


def _legend(pattern, labels):
    if pattern == "__auto":  # Grafana shows the labels that tell the series apart
        return " ".join(text for name, text in sorted(labels.items()) if name not in ("__name__", "instance"))
    return re.sub(r"{{(\w+)}}", lambda found: labels.get(found[1], ""), pattern).strip()


def _has_data(prometheus, target, query):
    if target.get("instant"):
        return bool(prometheus.query(query))
    now = time.time()
    found = prometheus.get("query_range", query=query, start=now - 120, end=now, step=1)["result"]
    legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"])) - {"rank"}
    numbers = [
        value
        for series in found
        if legend <= series["metric"].keys()
        for _, value in series["values"]
        if value != "NaN"
    ]
    return bool(numbers and (not target.get("exemplar") or prometheus.exemplars(query)))
