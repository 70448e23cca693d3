"""Every link of the manual leads somewhere, and the README leads to every page."""

import re


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def links_of(page):
    """The file and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page))}


def test_links_lead_to_files_and_headings(repository):
    assert not [f"{page.name}: {file.name}#{anchor}"
                for page in [*repository.glob("*.md"), *repository.glob("docs/*.md")]
                for file, anchor in links_of(page)
                if not file.exists() or anchor and anchor not in anchors_of(file)]


def test_the_readme_lists_every_page(repository):
    pages = set(repository.glob("docs/*.md"))
    assert pages and not pages - {file for file, _ in links_of(repository / "README.md")}
