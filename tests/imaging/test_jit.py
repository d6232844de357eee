from bids_app.imaging import jit


def test_a_kernels_stamp_covers_the_files_that_it_imports_through_others(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "PACKAGE_PARENT", tmp_path)
    (tmp_path / "bids_app").mkdir()
    texts = {"a": "from bids_app.b import x\n", "b": "from bids_app.c import x\n", "c": "x = 1\n", "d": "y = 2\n"}
    for name, text in texts.items():
        (tmp_path / f"bids_app/{name}.py").write_text(text)
    assert jit._sources(tmp_path / "bids_app/a.py") == {texts[name] for name in "abc"}
