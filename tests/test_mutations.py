import ast
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
faults = runpy.run_path(str(ROOT / "longrun/mutations.py"))
planting = runpy.run_path(str(ROOT / "longrun/planting.py"))
MUTATIONS, Mutation = faults["MUTATIONS"], faults["Mutation"]
Source, StaleAnchor = planting["Source"], planting["StaleAnchor"]

SHOP = '''
class Shop:
    def sell(self, count):
        """Refuses if count > self.stock."""
        if (
            count  # a comment, in which count > self.stock
            > self.stock
        ):
            raise ValueError(count)
        self.run(
            "UPDATE shop SET stock = stock "
            "- 1",
        )
        self.log()


def sell(count, self):
    return count > self.stock
'''


@pytest.fixture(scope="module")
def source():
    return Source(ROOT / "src")


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "anywhere.py").write_text(SHOP)
    return Source(tmp_path)


@pytest.mark.parametrize("name", MUTATIONS)
@pytest.mark.slow
def test_a_planted_fault_changes_one_place_in_the_source(source, name):
    file, mutant = source.plant(name, MUTATIONS[name])
    assert mutant != ast.unparse(ast.parse(file.read_text("utf-8")))


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_planted_fault_names_a_test_that_exists(name):
    file, _, test = MUTATIONS[name].test.partition("::")
    path = ROOT / "tests" / file
    exists = path.exists() and (f"def {test}(" if test else "def test_") in path.read_text("utf-8")
    assert exists, f"Give the fault {name!r} in longrun/mutations.py the `test` that catches it now."


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("count > self.stock", "count > self.stock + 1"),
        ("if count > self.stock:", "if False:"),
        ("stock - 1", "stock - 2"),
        ("self.log()", "pass"),
        ("raise ValueError(count)", "return"),
    ],
)
def test_a_fault_fits_its_function_whatever_the_wrapping_and_comments(shop, old, new):
    file, mutant = shop.plant("oversold", Mutation("Shop.sell", old, new, ""))
    before, after = ast.unparse(ast.parse(SHOP)).splitlines(), mutant.splitlines()
    [(was, now)] = [pair for pair in zip(before, after, strict=True) if pair[0] != pair[1]]
    assert (file.name, now) == ("anywhere.py", was.replace(old, new))


@pytest.mark.parametrize(
    ("function", "old", "advice"),
    [
        ("Shop.buy", "self.log()", r"named Shop.buy\. That code is in Shop.sell \(anywhere.py\)"),
        ("Shop.sell", "self.audit()", r"does not have 'self.audit\(\)'\. Set `function`"),
        ("Shop.sell", "count", r"2 times\. Widen"),
    ],
)
def test_a_stale_anchor_says_which_fault_to_mend_and_how(shop, function, old, advice):
    with pytest.raises(StaleAnchor, match=f"Re-anchor the fault 'oversold'.*{advice}.*--mutation oversold"):
        shop.plant("oversold", Mutation(function, old, "None", ""))
