"""The security page names only tests that exist."""
import re

from harness import SOURCE

PAGE = (SOURCE / "docs/security.md").read_text()


def named_tests(text):
    """Each file, or `FILE::TEST`, as a path and a name that may be empty."""
    found = re.findall(r"`((?:[\w-]+/)*test[_-][\w.-]+)(?:::(\w+))?`", text)
    return [(SOURCE / (path if "/" in path else f"tests/e2e/{path}"), name) for path, name in found]


def test_every_test_that_the_security_page_names_exists():
    for path, name in named_tests(PAGE):
        assert path.is_file(), f"there is no {path}"
        pattern = rf"^(def|static void) {name}\(" if name else r"^def test_|cmocka_run_group_tests"
        assert re.search(pattern, path.read_text(), re.M), f"{path} has no test {name}"


def test_every_promise_has_a_test_beside_it():
    sections = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
    rows = [line for line in sections["What is promised"].splitlines() if line.startswith("| ")]
    promises = [row for row in rows if not row.startswith("| Promise |")]
    assert promises and [row for row in promises if not named_tests(row.split(" | ")[-1])] == []
    assert "\n- " in sections["What is not promised"]
