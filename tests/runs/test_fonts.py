import numpy as np
import pytest
from matplotlib import font_manager

from zoo.runs import figures


@pytest.mark.filterwarnings("error")  # matplotlib warns of each glyph that it draws as a box
def test_chinese_japanese_and_korean_names_are_drawn_with_an_installed_font():
    if not any(name.startswith("Noto Sans CJK") for name in font_manager.get_font_names()):
        pytest.skip("Noto Sans CJK is not installed")
    assert figures.render("confusion_matrix", np.eye(3, dtype=int), ["猫", "いぬ", "고양이"]).startswith(b"\x89PNG")
