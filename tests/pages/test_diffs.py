from hypothesis import given
from hypothesis import strategies as st

from coadapt.core.candidate import Harness
from coadapt.pages.diffs import files_of

LINES = st.lists(
    st.sampled_from(["", "x", "y", "-- a/z.py", "++ b/z.py", "@@", "deleted file z", "z: was 1"])
)
FILES = st.dictionaries(st.sampled_from(["a.json", "b c.md", "d/e.py"]), LINES.map("\n".join))


def test_code_comes_before_prose_and_data_with_its_counts():
    old = Harness(files={"a.json": "1\n", "m.md": "gone\n", "z.py": "x\ny\n"})
    new = Harness(files={"a.json": "1\n2\n3\n", "z.py": "x\nz\n"})
    found = [(file.path, file.count("+"), file.count("-")) for file in files_of(old.diff(new))]
    assert found == [("z.py", 1, 1), ("m.md", 0, 1), ("a.json", 2, 0)]


@given(FILES, FILES)
def test_exactly_the_changed_files_are_listed_whatever_they_hold(old, new):
    def lines(files, path):
        return files[path].splitlines() if path in files else None

    listed = [file.path for file in files_of(Harness(files=old).diff(Harness(files=new)))]
    assert sorted(listed) == sorted(path for path in old | new if lines(old, path) != lines(new, path))
