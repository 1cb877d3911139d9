"""scikit-learn's bundled tables, read from its files: importing it would take a second."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from regsearch.data.tables import numbered
from regsearch.errors import InputError, did_you_mean

TARGET = "target"
_NUCLEUS = (
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity"),
    *("concave points", "symmetry", "fractal dimension"),
)
COLUMNS = {
    "digits": [f"pixel_{row}_{column}" for row in range(8) for column in range(8)],
    "iris": [f"{part} {way} (cm)" for part in ("sepal", "petal") for way in ("length", "width")],
    "wine": [
        *("alcohol", "malic_acid", "ash", "alcalinity_of_ash", "magnesium", "total_phenols"),
        *("flavanoids", "nonflavanoid_phenols", "proanthocyanins", "color_intensity", "hue"),
        *("od280/od315_of_diluted_wines", "proline"),
    ],
    "breast_cancer": [
        form.format(measure) for form in ("mean {}", "{} error", "worst {}") for measure in _NUCLEUS
    ],
    "diabetes": ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"],
}


def read_builtin(name: str) -> pd.DataFrame:
    """The frame that scikit-learn's loader gives with `as_frame=True`."""
    if name not in COLUMNS:
        raise InputError(
            f"data.builtin must be one of {', '.join(COLUMNS)}; got {name!r}."
            f"{did_you_mean(name, COLUMNS)}"
        )
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    folder = Path(package.origin).parent / "datasets" / "data"
    if name == "diabetes":
        x = np.loadtxt(folder / "diabetes_data_raw.csv.gz")
        x = (x - x.mean(axis=0)) / (x.std(axis=0) * len(x) ** 0.5)
        cells = np.column_stack([x, np.loadtxt(folder / "diabetes_target.csv.gz")])
    elif name == "digits":
        cells = np.loadtxt(folder / "digits.csv.gz", delimiter=",")
    else:
        file = "wine_data.csv" if name == "wine" else f"{name}.csv"
        cells = np.loadtxt(folder / file, delimiter=",", skiprows=1)
    return numbered(pd.DataFrame(cells, columns=[*COLUMNS[name], TARGET]))
