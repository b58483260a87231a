"""Build the manual into site/, and fail on any warning or broken link. `make docs` runs this.

Pages link as they do in a checkout, so they are first gathered in one folder with what they link
to. The pages of the API reference are written there, from the package's exports. A comment
`<!-- verdicts: STUDY -->` becomes a table of the verdicts in that study's summary.
"""

import dataclasses
import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib
import typing
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

import lstd_jax as lj
from lstd_jax.io.report import markdown_table

ROOT = Path(__file__).parents[1]
LINKED = ["experiments/results/*/*", "experiments/*/*.*", "notebooks/*.ipynb", "CITATION.cff"]
VERDICTS = ("holds", "fails", "mixed", "undecided", "both survive")
# Every finite task inherits these from a class that is not exported.
FINITE_TASKS = "\n## Methods of every finite task\n" + "".join(
    f"\n::: lstd_jax.envs.base.finite_task.FiniteTask.{name}\n    options: {{ heading_level: 3 }}\n"
    for name in (
        *("all_states", "evaluation_states", "true_value", "optimal_value", "optimal_policy"),
        *("table_policy", "table_features"),
    )
)


def gather(folder: Path) -> None:
    """Give the checkout and its docs/ one root, with the README as the home page."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", folder, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    shutil.copy(ROOT / "README.md", folder / "index.md")
    shutil.copy(ROOT / "CHANGELOG.md", folder)
    for page in folder.glob("*.md"):
        text = re.sub(r"\]\((docs|\.\.)/", "](", page.read_text(encoding="utf-8"))
        text = re.sub(r"<!-- verdicts: (\S+) -->", lambda found: verdicts(found[1]), text)
        page.write_text(text.replace("](README.md", "](index.md"), encoding="utf-8")
    for pattern in LINKED:
        for path in filter(Path.is_file, ROOT.glob(pattern)):
            copy = folder / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    (folder / "reference").mkdir()
    for name, text in reference():
        (folder / f"reference/{name}.md").write_text(text, encoding="utf-8")


def verdicts(study: str) -> str:
    """A table of the claims in a study's summary, and how often each had each verdict."""
    summary = ROOT / "experiments/results" / study / "summary.md"
    claims = count_verdicts(summary.read_text(encoding="utf-8"))
    if not claims:
        raise ValueError(f"{summary} has no table of verdicts")
    rows = []
    for claim, counts in claims.items():
        shares = [f"{word} ({n} of {counts.total()})" for word, n in counts.most_common()]
        rows.append([claim, "; ".join(shares if counts.total() > 1 else counts)])
    return markdown_table(["Claim", "Verdicts, over the cases tested"], rows)


def count_verdicts(summary: str) -> dict[str, Counter[str]]:
    """Count a summary's verdicts by claim: the row's "claim", or else the section's heading."""
    claims: dict[str, Counter[str]] = {}
    for heading, header, cells in table_rows(summary):
        claim = cells[header.index("claim")] if "claim" in header else heading
        columns = [i for i, cell in enumerate(cells) if cell.startswith(VERDICTS)]
        for i in columns:
            # With several in a row, each is named by its column, or by the one that it judges.
            about = header[i - 1] if header[i] == "verdict" else header[i]
            name = f"{claim} ({about})" if len(columns) > 1 else claim
            name = about if claim == "Claims" else name
            claims.setdefault(name, Counter())[cells[i]] += 1
    return claims


def table_rows(markdown: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """The cells of each row of each table, with the heading above it and the table's header."""
    heading, header = "", []
    for line in markdown.splitlines():
        cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        if line.startswith("#"):
            heading = line.lstrip("# ")
        if not line.startswith("|"):
            header = []
        elif not header:
            header = cells
        elif not line.startswith("|---"):
            yield heading, header, cells


def reference() -> Iterator[tuple[str, str]]:
    """A page for each namespace. The top level has two, since most of its names are learners."""
    top = exports(lj)
    spaces = {name: top.pop(name) for name in list(top) if inspect.ismodule(top[name])}
    learners = {
        name: top.pop(name)
        for name in sorted(top, key=lambda name: name != "Learner")
        if inspect.isclass(top[name]) and issubclass(top[name], lj.Learner)
    }
    # Classes that need no entry under "Returned types", since they have one already.
    shown = {each for space in (lj, *spaces.values()) for each in exports(space).values()}
    yield "lj", page("lj", "Data, results, sweeps and files.", lj, top, shown)
    about = "Each is `lj.<name>`, and has the methods of `Learner`."
    yield "learners", page("Learners", about, lj, learners, shown)
    for name, space in spaces.items():
        text = page(f"lj.{name}", inspect.getdoc(space) or "", space, exports(space), shown)
        yield name, text + FINITE_TASKS * (space is lj.envs)


def exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}


def page(title: str, about: str, module: ModuleType, names: dict[str, Any], shown: set) -> str:
    """A table of the names, then their docstrings, then those of the classes that they return."""
    lines = [f"# {title}", "", about, "", "| Name | Summary |", "|---|---|"]
    paths = {name: path_of(module, name) for name in names}
    for name, value in names.items():
        summary = " ".join(inspect.getdoc(value).partition("\n\n")[0].split())
        summary = summary.replace("|", "&#124;")
        lines.append(f"| [`{name}`](#{paths[name]}) | {summary} |")
    lines += [f"\n::: {path}" for path in paths.values()]
    functions = filter(inspect.isfunction, names.values())
    results = [inspect.signature(function).return_annotation for function in functions]
    if classes := [cls for result in results for cls in unexported(result, shown)]:
        lines.append("\n## Returned types\n\nThey are not exported, but these members are public.")
    for cls in classes:
        lines.append(f"\n::: {cls.__module__}.{cls.__name__}")
        lines.append("    options: { heading_level: 3, merge_init_into_class: false,")
        lines.append("               inherited_members: true }")
    return "\n".join([*lines, ""])


def path_of(module: ModuleType, name: str) -> str:
    """Griffe would take `control.lspi` for the module, and not for the function in it."""
    path = f"{module.__name__}.{name}"
    return f"{path}.{name}" if path in sys.modules else path


def unexported(annotation: Any, shown: set) -> Iterator[type]:
    """The package's classes in an annotation and in their documented fields, each shown once."""
    for part in typing.get_args(annotation):
        yield from unexported(part, shown)
    ours = inspect.isclass(annotation) and annotation.__module__.startswith("lstd_jax")
    if ours and annotation not in shown:
        shown.add(annotation)
        yield annotation
        for field in dataclasses.fields(annotation) if dataclasses.is_dataclass(annotation) else ():
            if f" {field.name}:" in annotation.__doc__:
                yield from unexported(field.type, shown)


def build(project: Path) -> list[str]:
    """Run Zensical and list the faults. Its strict mode checks only links to pages and images."""
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    # The docstrings' signatures are wrapped by ruff, which is beside this Python.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    done = subprocess.run(
        command, cwd=project, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if done.returncode:
        return [done.stdout + done.stderr]
    warnings = [line for line in done.stderr.splitlines() if line != "No issues found"]
    return [*warnings, *navigation_faults(project), *broken_links(project / "site")]


def settings(project: Path) -> dict[str, Any]:
    return tomllib.loads((project / "zensical.toml").read_text(encoding="utf-8"))["project"]


def navigation_faults(project: Path) -> Iterator[str]:
    """Every page is in the navigation, but for the studies' summaries."""
    config = settings(project)
    folder, listed = project / config["docs_dir"], set(pages_in(config["nav"]))
    pages = {path.relative_to(folder).as_posix() for path in folder.rglob("*.md")}
    for name in sorted(listed - pages):
        yield f"the nav of zensical.toml lists {name}, which does not exist"
    for name in sorted(pages - listed):
        if not name.startswith("experiments/"):
            yield f"{name} is missing from the nav of zensical.toml"


def pages_in(nav: Any) -> Iterator[str]:
    if isinstance(nav, str):
        yield nav
    else:
        for entry in nav.values() if isinstance(nav, dict) else nav:
            yield from pages_in(entry)


def broken_links(site: Path) -> Iterator[str]:
    """Links to files that are not pages, which Zensical does not follow."""
    for path in sorted(site.rglob("*.html")):
        body = path.read_text(encoding="utf-8").partition("<article")[2].partition("</article>")[0]
        for link in map(urlsplit, re.findall(r'<a [^>]*href="([^"]*)"', body)):
            if not link.scheme and not (path.parent / unquote(link.path)).exists():
                yield f"{path.relative_to(site)} links to {link.path}, which does not exist"


if __name__ == "__main__":
    gather(ROOT / settings(ROOT)["docs_dir"])
    if faults := build(ROOT):
        sys.exit("\n".join(faults))
    print(f"The manual is at {ROOT / 'site/index.html'}")
