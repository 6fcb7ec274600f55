"""A generated table of customers, and a generated graph of who referred whom."""

import numpy as np
import pandas as pd

N_CUSTOMERS = 2000
_REFERRALS_EACH, _SHARE_WITHIN_CLASS = 3, 0.85
_CLASSES = np.array(["household", "shop", "school"])


def customer_tables() -> dict[str, pd.DataFrame]:
    """Return the tables by file name. They are the same on every call."""
    rng = np.random.default_rng(0)
    codes = rng.choice(len(_CLASSES), N_CUSTOMERS, p=[0.6, 0.3, 0.1])
    ids = np.array([f"C{number:04}" for number in range(N_CUSTOMERS)])

    def by_class(values: list[str], shares: list[list[float]]) -> list[str]:
        return [rng.choice(values, p=shares[code]) for code in codes]

    basket = rng.lognormal(np.log([30, 90, 200])[codes], 0.6).round(2)
    customers = {
        "id": ids,
        "orders": rng.poisson(np.array([4, 12, 5])[codes]),
        "basket": np.where(rng.random(N_CUSTOMERS) < 0.1, np.nan, basket),
        "payment": by_class(
            ["card", "transfer", "invoice"], [[0.8, 0.15, 0.05], [0.3, 0.5, 0.2], [0.05, 0.15, 0.8]]
        ),
        "region": rng.choice(["north", "south", "east", "west"], N_CUSTOMERS),
        "joined": np.datetime64("2020-01-01") + rng.integers(0, 1500, N_CUSTOMERS),
    }
    return {
        "customers.csv": pd.DataFrame(customers),
        "referrals.csv": _referrals(ids, codes, rng),
        "truth.csv": pd.DataFrame({"id": ids, "label": _CLASSES[codes]}),
    }


def _referrals(ids: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    sources = np.repeat(np.arange(len(ids)), _REFERRALS_EACH)
    targets = rng.integers(0, len(ids), len(sources))
    stays_within = rng.random(len(sources)) < _SHARE_WITHIN_CLASS
    for code in range(len(_CLASSES)):
        chosen = stays_within & (codes[sources] == code)
        targets[chosen] = rng.choice(np.flatnonzero(codes == code), chosen.sum())
    return pd.DataFrame({"source": ids[sources], "target": ids[targets]})
