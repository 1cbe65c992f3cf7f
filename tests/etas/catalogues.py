"""Published catalogues, their known estimates, and the ETAS likelihood as a double sum."""

import numpy as np
import pandas as pd

import bayestpp as tpp

# File, completeness and reference magnitudes, and window.
CATALOGUES = {
    "miyagi": ("miyagi_2003.csv", 2.5, 6.2, 0.01, 18.68),
    "tohoku": ("tohoku_ogata1988.csv", 6.0, 6.0, 0.0, 35063.0),
    "ridgecrest": ("ridgecrest_2019.csv", 2.95, 2.95, 0.0, 12.13880833),
    "phuket": ("phuket_2004_2008.csv", 5.0, 5.0, 0.0, 1827.0),
    "ridgecrest_small": ("ridgecrest_2019_m1.5.csv", 1.5, 1.5, 0.0, 31.0),
    "japan": ("japan_usgs_2000_2025.csv.gz", 4.5, 4.5, 0.0, 9497.0),
    "san_jacinto": ("san_jacinto_qtm_2008_2017.csv.gz", 1.0, 1.0, 0.0, 3653.0),
}
SITES = ("mu", "K", "c", "alpha", "p")
# From Ogata's SASeis2006, R's SAPP, Ogata (1988) and direct maximisation; then log-likelihoods.
ESTIMATES = [
    ("miyagi", (0.0, 69.845, 0.040761, 2.8263, 1.0024), 1806.160707),
    ("miyagi", (1.180320, 68.41617, 0.04902759, 2.819600, 1.051735), 1806.308801),
    ("tohoku", (0.00536, 0.017284, 0.01959, 1.61385, 1.0), -2185.233833),
    ("ridgecrest", (3.6084, 0.0113488, 0.0136690, 1.809582, 1.44770), 5460.976155),
]


def load(folder, name):
    file, completeness, reference, start, end = CATALOGUES[name]
    table = pd.read_csv(folder / "earthquakes" / file).query("magnitude >= @completeness")
    data = tpp.MVEventData(table.time, magnitudes=table.magnitude, T_start=start, T_obs=end)
    return tpp.ETAS(completeness_magnitude=completeness, reference_magnitude=reference), data


def direct_likelihood(data, reference, mu, K, c, alpha, p):
    t, start, end = data.time_points, data.T_start, data.T_obs
    weight = K * np.exp(alpha * (data.magnitudes - reference))
    before = np.searchsorted(t, t[t > start])
    rates = [mu + weight[:n] @ (t[n] - t[:n] + c) ** -p for n in before]
    low, high = np.maximum(start - t, 0) + c, end - t + c
    areas = np.log(high / low) if p == 1 else (high ** (1 - p) - low ** (1 - p)) / (1 - p)
    return np.log(rates).sum() - mu * (end - start) - weight @ areas
