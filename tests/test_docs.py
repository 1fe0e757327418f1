import dataclasses
import re
from pathlib import Path

import pytest
from PIL import Image

import fastrl
from fastrl.algorithms.registry import ALGORITHMS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page, languages="python"):
    """The language and the text of each block of code."""
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those of the headings, as GitHub makes them, and those of the API reference's entries."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return slugs + re.findall(r"^::: (.*)", prose(page), re.MULTILINE)


@pytest.mark.parametrize(
    "page", [x for x in PAGES if blocks(x) and x != TUTORIAL], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("error:this agent runs on torch")
def test_a_pages_examples_run(page):
    names = {}
    for _, code in blocks(page):
        exec(code, names)
    assert "fastrl" in names


@pytest.mark.filterwarnings("error:this agent runs on torch")
def test_the_tutorial_goes_as_it_says(run):
    names, printed = {}, ""
    for language, code in blocks(TUTORIAL, "python|sh"):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            status, out, errors = run(line.removeprefix("fastrl "))
            assert status == 0, errors
            printed += out + errors

    ((_, shown),) = blocks(TUTORIAL, "text")
    assert set(shown.partition("...")[0].splitlines()) <= set(printed.splitlines())
    assert float(re.findall(r"^Mean return (\S+)", printed, re.MULTILINE)[-1]) > -300
    assert names["agent"].engine == "native"
    for name in ("curve.png", "pendulum.gif"):
        with Image.open(name) as made, Image.open(ROOT / "docs" / f"tutorial-{name}") as kept:
            assert made.size == kept.size


def test_links_lead_somewhere():
    for page in PAGES:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {link}#{anchor}"


def test_the_api_reference_has_every_public_name():
    text = "".join(page.read_text() for page in (ROOT / "docs" / "api").glob("*.md"))
    modules = (fastrl, fastrl.ops, fastrl.authoring, fastrl.conformance)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    public -= {module.__name__ for module in modules}
    assert public <= set(re.findall(r"fastrl\.[\w.]*\w", text))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_option_is_documented_with_its_default(name):
    family = "on-policy" if hasattr(ALGORITHMS[name], "collect") else "off-policy"
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in (name, family, "options"))
    for option, default in dataclasses.asdict(ALGORITHMS[name].config_type()).items():
        shown = re.search(rf"^\| `{option}` \| `(.*?)` \|", text, re.MULTILINE)
        assert shown[1] == repr(default).replace("'", '"')


@pytest.mark.parametrize(
    ("page", "subject", "difference"),
    [
        ("from-sb3", "target_update_interval", "counts environment steps"),
        ("from-sb3", "clip_range_vf", "no maximum"),
        ("from-sb3", "log_std_init", "logarithm"),
        ("off-policy", "eval mode otherwise", "train mode during an update"),
    ],
)
def test_what_differs_from_expectation_is_said(page, subject, difference):
    lines = (ROOT / "docs" / f"{page}.md").read_text().splitlines()
    assert any(subject in line and difference in line for line in lines)
